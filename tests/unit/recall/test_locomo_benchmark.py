from benchmarks import locomo
from habitus.memory.recall import queries
from habitus.schemas.nightly_settings import NightlySettings
from tests.support.recall_story import made_up_words

WORDS = made_up_words(120)


def sample(even, odd):
    """Each question is one turn's word. Its evidence is that many turns further on."""
    turns = [{"dia_id": f"D{n}", "speaker": "Ann", "text": word} for n, word in enumerate(WORDS)]
    qa = []
    for n in range(38):
        word, ahead = (odd if n % 2 else even)(3 * n + 2)
        qa.append({"question": WORDS[word], "evidence": [f"D{word + ahead}"], "category": 1})
    dated = {"session_1": turns, "session_1_date_time": "1:56 pm on 8 May, 2023"}
    return {"conversation": dated, "qa": qa}


async def test_only_the_taught_questions_shape_the_playbook(monkeypatch):
    learned, learn = [], locomo.Subject.learn

    async def noting(subject, questions):
        await learn(subject, questions)
        learned.append((await subject.user.read(queries.playbook))["sections"])

    async def playbook(even, odd):
        learned.clear()
        await locomo.measure(sample(even, odd), NightlySettings.model_construct(), 0)
        return learned[0]

    monkeypatch.setattr(locomo.Subject, "learn", noting)
    usual = await playbook(lambda n: (n, 1), lambda n: (n, 1))
    assert await playbook(lambda n: (n, 1), lambda n: (n + 1, -1)) == usual
    assert await playbook(lambda n: (n, -1), lambda n: (n, 1)) != usual
