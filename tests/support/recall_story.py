"""A user's conversations, recalls and nightly jobs, with no services."""

import random

from habitus.memory.recall import queries
from habitus.schemas.nightly import EvolveRequest, RecallRequest
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.recall import Proposal
from habitus.schemas.times import parse_time
from habitus.service.nightly.jobs import compress, evolve
from habitus.service.nightly.recall import Recaller
from habitus.service.nightly.users import Offline, User
from tests.support.story import Story


def made_up_words(count, seed=0):
    rng = random.Random(seed)
    found = ("".join(rng.choices("bcdfgklmnprtvz", k=7)) for _ in range(2 * count))
    return list(dict.fromkeys(found))[:count]


class _Player:
    def __init__(self, story):
        self.read = story.simulator.read
        self.send = lambda event: story.events.append(event) or story.play(event, refusable=True)


class RecallStory(Story):
    """What the jobs write gets the checks of any other event of a story."""

    def __init__(self, **policy):
        super().__init__(**policy)
        self.user = User(Offline(_Player(self)), "ada")
        self.settings = NightlySettings.model_construct()
        self.recaller = Recaller(self.settings)

    @property
    def time(self):
        return parse_time(self.now)

    def say(self, text, conversation="c", role="user", **fields):
        fields = {"text": text, "conversation_id": conversation, "role": role, **fields}
        return self.send("conversation-turn", **fields).id

    def feedback(self, reply, **fields):
        return self.send("recall-feedback", recall_id=reply.recall_id, **fields)

    async def recall(self, query, **fields):
        request = RecallRequest(user_id="ada", query=query, **fields)
        return await self.recaller.recall(self.user.access, request, self.time)

    async def found(self, query, **fields):
        return [memory.id for memory in (await self.recall(query, **fields)).memories]

    async def teach(self, lessons, **fields):
        for query, needed in lessons:
            self.feedback(await self.recall(query, **fields), used=[needed])

    async def evolve(self, *proposals, **fields):
        request = EvolveRequest(**{"force": True, **fields})
        offered = [Proposal(**proposal) for proposal in proposals]
        return await evolve(self.user, request, self.settings, self.time, offered)

    async def compress(self, days=30, **options):
        return await compress(self.user, days, self.time, **options)

    def playbook(self, version=None):
        return self.read(lambda reader: queries.playbook(reader, "ada", version))

    def bullets(self, target=None):
        every = [b for section in self.playbook()["sections"].values() for b in section]
        return [b for b in every if target is None or (b["effect"] or {}).get("target") == target]

    def memories(self):
        return self.read(lambda reader: queries.memories_between(reader, "ada", 0, 2000))

    def two_speakers(self, topics=30):
        """Both speak once of each topic. Returns the lessons of preferring Ann, and of Bob."""
        lessons = {"Ann": [], "Bob": []}
        for n, topic in enumerate(made_up_words(topics)):
            for speaker in sorted(lessons, reverse=n % 2 == 0):
                said = self.say(f"about {topic}", f"{n}{speaker}", speaker=speaker)
                lessons[speaker].append((f"Ann on {topic}", said))
        return lessons["Ann"], lessons["Bob"]

    def prompts_and_answers(self, topics=30):
        """What is needed shares no word with the query: it is the turn after the one that does."""
        lessons, words = [], made_up_words(4 * topics, seed=1)
        for n in range(topics):
            self.say(words.pop(), "long")
            self.say(topic := words.pop(), "long")
            lessons.append((topic, self.say(words.pop(), "long")))
            for _ in range(n % 3):
                self.say("and so on", "long")
        return lessons
