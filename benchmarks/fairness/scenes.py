"""Wide work: what sets it up, the one event that starts it, and all that it must lead to."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from benchmarks.speed.check import BenchmarkError
from habitus.memory.rules.records import TENANT
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import DeadLetter, MemoryChanged, Notification, RuleCommand
from tests.support.memory_story import MemoryEvents
from tests.support.story import Events

USER, ROLE = "ada", "buyer"
_TAUGHT_AT_ONCE = _USERS_AT_THE_GATE = 100
CHECKED = [output.TYPE for output in (DeadLetter, MemoryChanged, Notification, RuleCommand)]
USUAL_SIZE, SIZES = 20_000, {"paused": 100_000}

Gist = tuple[str, str, str]  # of an output: its type, what it says, and of what


class Script(MemoryEvents, Events):
    """One tenant's events. The last of them starts the wide work."""


@dataclass(frozen=True)
class Scene:
    script: Script
    owed: list[Gist]
    entries_left: int
    role: str = ROLE  # whose lane has a part in it

    def check(self, outputs: Iterable[Json], entries: int) -> None:
        """An output may come twice, as delivery is at least once."""
        got, owed = Counter(map(_gist, {o["id"]: o for o in outputs}.values())), Counter(self.owed)
        if wrong := (got - owed) + (owed - got):
            raise BenchmarkError(f"{wrong.total()} outputs are missing or stray: {min(wrong)}")
        if entries != self.entries_left:
            raise BenchmarkError(f"{entries} entries are left, not {self.entries_left}")


def _gist(output: Json) -> Gist:
    if output["type"] == RuleCommand.TYPE:
        return output["type"], output["verdict"], output["event_id"]
    if output["type"] == Notification.TYPE:
        return output["type"], output["kind"], output["user_id"]
    if output["type"] == MemoryChanged.TYPE:
        return output["type"], output["change"], output["key"]
    return output["type"], output["reason"], output["detail"]


def _derive(script: Script, size: int, at_once: int = _TAUGHT_AT_ONCE) -> list[str]:
    """So many patterns from the key "root". Returns all the keys."""
    keys = [f"k{number}" for number in range(size)]
    script.teach(USER, root=1)
    for first in range(0, size, at_once):
        script.teach(USER, used=["root"], **dict.fromkeys(keys[first : first + at_once], 1))
    return ["root", *keys]


def _changes(change: str, keys: list[str]) -> list[Gist]:
    return [(MemoryChanged.TYPE, change, key) for key in keys]


def quarantine(script: Script, size: int) -> Scene:
    keys = _derive(script, size)
    script.admin("memory-quarantined", "root")
    told = (Notification.TYPE, "memory_quarantined", USER)
    return Scene(script, [*_changes("quarantined", keys), told], len(keys))


def waiting(script: Script, size: int) -> Scene:
    script.rule("r", "parallel_limit", {"step_pattern": "job*"}, "limit", {"max_parallel": 1})
    _, *queue = [script.started(f"job{number}", uow_id="mapped") for number in range(size + 1)]
    script.send("rule-deleted", rule_id="r")
    return Scene(script, [(RuleCommand.TYPE, "proceed", step.id) for step in queue], 0)


def _at_the_gate(script: Script, size: int, release: Callable[[], object]) -> Scene:
    users = [USER, *(f"{USER}{number}" for number in range(1, _USERS_AT_THE_GATE))]
    queue = [script.started("crm.get", user_id=users[n % len(users)]) for n in range(size)]
    release()
    return Scene(script, [(RuleCommand.TYPE, "proceed", step.id) for step in queue], 0, TENANT)


def paused(script: Script, size: int) -> Scene:
    script.send("dependency-paused", plugin="crm")
    return _at_the_gate(script, size, lambda: script.send("dependency-resumed", plugin="crm"))


def shared_limit(script: Script, size: int) -> Scene:
    script.rule("r", "parallel_limit", {}, "limit", {"max_parallel": 1}, scope="tenant")
    script.started("crm.get")
    script.tick()  # an event of another type is sent only when this start has its slot
    delete = partial(script.send, "rule-deleted", rule_id="r", scope="tenant")
    return _at_the_gate(script, size, delete)


def harvest(script: Script, size: int) -> Scene:
    keys = _derive(script, size, at_once=size)
    return Scene(script, _changes("harvested", keys[1:]), len(keys))


def release(script: Script, size: int) -> Scene:
    keys = _derive(script, size)
    script.admin("memory-quarantined", "root")
    script.release("root")
    return Scene(script, _changes("released", keys), len(keys))


def purge(script: Script, size: int) -> Scene:
    keys = _derive(script, size)
    script.admin("memory-quarantined", "root")
    script.days_pass(31)
    return Scene(script, _changes("purged", keys), 0)


def decay(script: Script, size: int) -> Scene:
    keys = _derive(script, size)
    script.days_pass(91)
    return Scene(script, _changes("archived", keys), 0)


def erasure(script: Script, size: int) -> Scene:
    _derive(script, size)
    script.send("user-erased")
    return Scene(script, [(Notification.TYPE, "user_erased", USER)], 0)


SCENES: dict[str, Callable[[Script, int], Scene]] = {
    scene.__name__: scene
    for scene in (
        quarantine,
        waiting,
        paused,
        shared_limit,
        harvest,
        release,
        purge,
        decay,
        erasure,
    )
}
