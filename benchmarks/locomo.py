"""Evidence recall on LoCoMo, through habitus's own recall, feedback, evolve and compress.

    python benchmarks/locomo.py locomo10.json [--embeddings Xenova/all-MiniLM-L6-v2]

LoCoMo is by Maharana, Lee, Tulyakov, Bansal, Barbieri and Fang (ACL 2024), under CC BY-NC 4.0.
Each conversation is one user, who gives feedback on the even-numbered questions and is scored on
the odd-numbered ones. Category 5 and questions with no evidence turn are left out.
"""

import argparse
import asyncio
import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from habitus.engine.simulator import Simulator
from habitus.memory.recall.queries import profile_of
from habitus.schemas.nightly import EvolveRequest, Recalled, RecallReply, RecallRequest
from habitus.schemas.nightly_settings import NightlySettings
from habitus.schemas.settings import Settings, from_environment
from habitus.schemas.times import parse_time
from habitus.service.nightly.jobs import compress, evolve
from habitus.service.nightly.recall import Recaller
from habitus.service.nightly.users import Offline, User

NOW = parse_time("2026-01-01T12:00:00Z")
COLUMNS = ("before", "evolved", "compressed", "half kept", "shuffled")


@dataclass
class Question:
    text: str
    evidence: list[str]


def read_turns(sample: dict) -> dict[str, dict]:
    conversation, turns = sample["conversation"], {}
    sessions = [name for name in conversation if re.fullmatch(r"session_\d+", name)]
    for session in sorted(sessions, key=lambda name: int(name.partition("_")[2])):
        written = conversation[f"{session}_date_time"]
        start = datetime.strptime(written, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for place, turn in enumerate(conversation[session]):
            turns[turn["dia_id"]] = {
                "time": parse_time(start) + 1000 * place,
                "conversation_id": session,
                "speaker": turn["speaker"],
                "text": turn["text"],
            }
    return turns


def read_questions(sample: dict, turns: dict, parity: int) -> list[Question]:
    questions = [
        Question(qa["question"], [i for i in dict.fromkeys(qa.get("evidence", [])) if i in turns])
        for qa in sample["qa"][parity::2]
        if qa["category"] != 5
    ]
    return [question for question in questions if question.evidence]


class Subject:
    """A user who starts with one conversation's turns and an empty playbook."""

    def __init__(self, turns: dict, settings: NightlySettings) -> None:
        self.turns, self.settings = turns, settings
        simulator = Simulator(from_environment(Settings))
        self.user, self.recaller = User(Offline(simulator), "subject"), Recaller(settings)
        self.recalled = 0  # characters, in the latest scoring

    async def listen(self) -> "Subject":
        for name, turn in self.turns.items():
            await self.user.write("conversation-turn", turn["time"], id=name, role="user", **turn)
        return self

    async def ask(self, question: Question) -> RecallReply:
        request = RecallRequest(user_id=self.user.id, query=question.text, k=10)
        return await self.recaller.recall(self.user.access, request, NOW)

    async def learn(self, questions: list[Question]) -> None:
        for question in questions:
            name = (await self.ask(question)).recall_id
            await self.user.write("recall-feedback", NOW, recall_id=name, used=question.evidence)
        await evolve(self.user, EvolveRequest(), self.settings, NOW)

    async def score(self, questions: list[Question], *, kept: float = 0) -> float:
        """The sum, over the questions, of the share of their evidence that was recalled."""
        total, self.recalled = 0.0, 0
        for question in questions:
            memories = (await self.ask(question)).memories
            self.recalled += sum(len(memory.text) for memory in memories)
            found = {name for memory in memories for name in self.holds(memory, kept)}
            total += len(found.intersection(question.evidence)) / len(question.evidence)
        return total

    def holds(self, memory: Recalled, kept: float) -> set[str]:
        """Being listed as a source is not enough: over `kept` of the turn must still be there."""
        held = set()
        for name in memory.sources or [memory.id]:
            sentences = re.split(r"(?<=[.!?])\s+", self.turns[name]["text"].strip())
            if sum(len(s) for s in sentences if s in memory.text) > kept * sum(map(len, sentences)):
                held.add(name)
        return held

    async def characters(self) -> int:
        memories = await self.user.memories((await self.user.read(profile_of)).turns)
        return sum(len(memory.text) for memory in memories)


async def measure(sample: dict, settings: NightlySettings, parity: int) -> Counter:
    turns = read_turns(sample)
    taught, asked = read_questions(sample, turns, parity), read_questions(sample, turns, 1 - parity)
    sums = Counter(questions=len(asked))

    subject = await Subject(turns, settings).listen()
    sums["before"] = await subject.score(asked)
    await subject.learn(taught)
    sums["evolved"], sums["text"] = await subject.score(asked), await subject.characters()
    sums["recalled"] = subject.recalled
    await compress(subject.user, 30, NOW)
    sums["compressed"], sums["text left"] = await subject.score(asked), await subject.characters()
    sums["half kept"] = await subject.score(asked, kept=0.5)
    sums["recalled later"] = subject.recalled

    misled = await Subject(turns, settings).listen()
    others = random.Random(0).sample(taught, len(taught))
    await misled.learn([Question(q.text, o.evidence) for q, o in zip(taught, others, strict=True)])
    sums["shuffled"] = await misled.score(asked)
    return sums


def show(name: str, sums: Counter) -> None:
    recalls = "".join(f"{sums[column] / max(1, sums['questions']):12.3f}" for column in COLUMNS)
    cut = 1 - sums["text left"] / max(1, sums["text"])
    growth = sums["recalled later"] / max(1, sums["recalled"])
    print(f"{name:10}{sums['questions']:10}{recalls}{cut:10.1%}{growth:10.2f}", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description="Evidence recall@10 on LoCoMo.")
    parser.add_argument("file", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("--embeddings", metavar="MODEL", help="also search by meaning")
    parser.add_argument("--swap", action="store_true", help="teach the odd questions instead")
    options = parser.parse_args()
    try:
        samples = json.loads(options.file.read_bytes())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.file}: {error}")
    settings = NightlySettings.model_construct(embedding_model=options.embeddings)
    recalls = "".join(f"{column:>12}" for column in COLUMNS)
    print(f"{'':10}{'questions':>10}{recalls}{'text cut':>10}{'prompt x':>10}")
    total = Counter()
    for sample in samples:
        sums = await measure(sample, settings, int(options.swap))
        show(str(sample.get("sample_id", "")), sums)
        total.update(sums)
    show("all", total)


if __name__ == "__main__":
    asyncio.run(main())
