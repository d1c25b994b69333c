"""What the metrics suggest: improve, remove, feature or merge."""

from collections.abc import Iterator

from habitus.memory.kernel.context import Reader
from habitus.memory.procedures.queries import with_usage
from habitus.memory.procedures.records import StoredProcedure, Usage
from habitus.schemas.envelope import Json
from habitus.schemas.policy import Policy
from habitus.schemas.times import DAY

_COMPLEX_FROM = 4  # steps, those within branches and loops included


def advice(reader: Reader, user_id: str, now: int) -> list[Json]:
    view = reader.view(user_id)
    measured = with_usage(view)
    called = {name for procedure, _ in measured for name in procedure.plan.callees}
    found: list[Json] = []
    for procedure, usage in measured:
        found += _by_success(procedure, usage, view.policy)
        if procedure.name not in called:
            found += _by_idleness(procedure, usage, view.policy, now)
    return [*found, *_merges([procedure for procedure, _ in measured])]


def _advise(kind: str, names: list[str], message: str) -> Json:
    return {"kind": kind, "procedures": names, "message": message}


def _by_success(procedure: StoredProcedure, usage: Usage, policy: Policy) -> Iterator[Json]:
    ended = usage.done + usage.failed
    if ended < policy.advice_min_runs:
        return
    record = f"{usage.done} of {ended} runs succeeded"
    if usage.done / ended < policy.advice_improve_below:
        yield _advise("improve", [procedure.name], f"Only {record}. Mend it, or split it up.")
    elif usage.done / ended >= policy.advice_feature_from:
        yield _advise("feature", [procedure.name], f"{record}. Others may want it: publish it.")


def _by_idleness(
    procedure: StoredProcedure, usage: Usage, policy: Policy, now: int
) -> Iterator[Json]:
    steps = sum(1 for _ in procedure.plan.walk())
    idle_days = (now - max(procedure.created_at, usage.last_used or procedure.created_at)) / DAY
    little_used = usage.started < policy.advice_min_runs and idle_days >= policy.advice_idle_days
    if little_used and steps >= _COMPLEX_FROM:
        message = f"It has {steps} steps, and has not run for {int(idle_days)} days."
        yield _advise("remove", [procedure.name], message)


def _merges(procedures: list[StoredProcedure]) -> Iterator[Json]:
    """Alike are those with the same calls, or with three or more the same and one that differs."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for procedure in procedures:
        steps = procedure.plan.walk()
        calls = tuple(step.action for step in steps if step.action)
        shorter = (calls[:i] + calls[i + 1 :] for i in range(len(calls) if len(calls) > 3 else 0))
        for shape in dict.fromkeys([calls, *shorter]):
            alike.setdefault(shape, []).append(procedure.name)
    advised: set[str] = set()
    for shape, names in alike.items():
        if shape and len(names) > 1 and not advised.issuperset(names):
            advised.update(names)
            message = f"They all call {', '.join(shape)}. One with parameters could do."
            yield _advise("merge", names, message)
