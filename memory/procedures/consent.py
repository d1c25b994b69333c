"""When the user must be asked before a step, and what an earlier answer covers."""

from habitus.memory.procedures.language import words_of
from habitus.memory.procedures.plans import Step
from habitus.memory.procedures.records import Run, Value
from habitus.memory.procedures.variables import Arguments, arguments_of, element

_DELETES = frozenset({"delete", "remove"})
_DESTROYS = _DELETES | {"complete", "archive"}


def before_call(run: Run, step: Step, arguments: Arguments) -> bool:
    if not _gated(step):
        return False
    loops = run.frame.loops
    if run.agreed or (loops and loops[-1].agreed) or _skipped(run, step):
        return False
    targets = [arguments.values.get(name) for name in arguments.targets]
    return not (targets and all(value is not None and _covered(run, value) for value in targets))


def before_loop(run: Run, step: Step, items: Value) -> bool:
    gated = len(items.content) > 1 or step.waits or step.destructive
    if gated and before_batch(run, step, items):
        return True
    # Its calls would each ask about the same further item, so the loop asks once for them all.
    calls = (inner for inner in step.walk() if inner.kind == "call")
    return len(items.content) > 1 and any(_reaches_further(run, inner) for inner in calls)


def before_batch(run: Run, step: Step, items: Value) -> bool:
    return bool(items.content) and not (run.agreed or _skipped(run, step) or _covered(run, items))


def _gated(step: Step) -> bool:
    return step.waits or step.destructive or _named(step, _DESTROYS)


def _reaches_further(run: Run, step: Step) -> bool:
    if run.agreed or not _gated(step) or _skipped(run, step):
        return False
    arguments = arguments_of(run.frame, step)
    known = (arguments.values[name] for name in arguments.targets if name in arguments.values)
    return not all(_covered(run, value) for value in known)


def _skipped(run: Run, step: Step) -> bool:
    """Nothing is shown for a skipped question, so it covers nothing."""
    return run.auto and not _named(step, _DELETES)


def _named(step: Step, words: frozenset[str]) -> bool:
    return any(not words.isdisjoint(words_of(action)) for action in step.actions())


def _covered(run: Run, value: Value) -> bool:
    consented = set(run.consented)
    if not consented.isdisjoint(value.origins):
        return True
    size = len(value.content) if isinstance(value.content, list) else 0
    return size > 0 and all(element(value, i).origins[-1] in consented for i in range(size))
