"""A history as the core stores it, with queries on it and what a search of every turn answers."""

import asyncio
import hashlib
import pickle
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import orjson

from benchmarks.speed.arena import say
from benchmarks.speed.check import BenchmarkError
from habitus.engine.simulator import Simulator
from habitus.memory import recall
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.search import Search, rank
from habitus.schemas.nightly import RecallReply
from habitus.service.nightly import embeddings
from habitus.service.nightly.users import Offline, User
from habitus.service.nightly.vectors import embed_new
from tests.support import history

K, NOW = 10, history.START
PLAYBOOKS = {"empty": [], "learned": history.PLAYBOOK}
MORE_TURNS = 1000
_QUERIES = 15  # of each kind


@dataclass(frozen=True)
class History:
    turns: int
    rows: list[tuple]  # an address and a body
    queries: dict[str, list[str]]  # by kind
    best: dict[tuple[str, str], dict[str, str]]  # texts by id, for a playbook and a query
    more: list[dict]  # the turns that come next

    def agreement(self, playbook: str, query: str, reply: RecallReply) -> float:
        """The share of the best `K` that it has. Any that ties with the last of them will do."""
        best = self.best[playbook, query]
        if len(reply.memories) != min(K, len(best)):
            raise BenchmarkError(f"{len(reply.memories)} memories for {query!r}")
        return fmean([best.get(one.id) == one.text for one in reply.memories] or [1])


def use_model(name: str | None) -> None:
    """In this process. A real model would take most of an hour over the turns."""
    model = name and history.WordVectors(name)
    embeddings.load = {name: model}.get


def load(turns: int, model: str | None, folder: Path) -> History:
    """It is kept in the folder for as long as the code that made it is unchanged."""
    sources = [*sorted(Path(recall.__file__).parent.glob("*.py")), history.__file__, __file__]
    digest = hashlib.sha256(b"".join(Path(source).read_bytes() for source in sources)).hexdigest()
    path = folder / f"{turns}-{model}-{digest[:16]}.pickle"
    if not path.exists():
        simulator = history.holding(load(turns, None, folder).rows if model else [])
        say(f"{'embedding' if model else 'remembering'} {turns:,} turns")
        made = asyncio.run(make(simulator, turns, model))
        path.with_suffix(".part").write_bytes(pickle.dumps(made))
        path.with_suffix(".part").rename(path)
    return pickle.loads(path.read_bytes())


async def make(simulator: Simulator, turns: int, model: str | None) -> History:
    """With a model, the simulator has the turns already."""
    every, user = list(history.turns(turns + MORE_TURNS)), User(Offline(simulator), "ada")
    if model:
        await embed_new(user, model, asyncio.to_thread, NOW)
    elif any(simulator.play(enumerate(map(orjson.dumps, every[:turns]), 1))):
        raise BenchmarkError("a turn was refused")
    memories = await user.memories(turns)
    vectors = await user.vectors(model, memories) if model else {}
    corpus = Corpus(memories, embeddings.load(model), vectors)
    queries, best = history.queries(every[:turns], _QUERIES), {}
    for query in (query for some in queries.values() for query in some):
        search = Search(corpus, query, {}, NOW, turns)
        for name, bullets in PLAYBOOKS.items():
            ranking = rank(search, bullets, 100 * K)
            least = min(ranking.scores[:K], default=0) - 1e-9
            found = zip(ranking.rows, ranking.scores, strict=True)
            best[name, query] = {memories[r].id: memories[r].text for r, s in found if s >= least}
    return History(turns, history.rows_in(simulator), queries, best, every[turns:])
