"""The role's side of an ended UOW: what it used, and then what it taught or what failed."""

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import compound
from habitus.memory.roles import entries, harvest, quarantine
from habitus.memory.roles.lineage import Sources
from habitus.memory.roles.messages import Checkout, Flag, Outcome
from habitus.memory.roles.records import (
    BLUEPRINT,
    CHECKOUTS,
    ENTRIES,
    PATTERNS,
    RELIANCES,
    ActorView,
    CheckedOut,
    Entry,
    Reliance,
    Values,
    blueprint_copy,
    parent_id,
    visible,
)
from habitus.memory.roles.signals import ToxicUowTraced
from habitus.memory.uows import Trace


def take_outcome(ctx: HandlerContext, outcome: Outcome) -> None:
    used = _take_used(ctx, outcome) if outcome.used and outcome.used_in == ctx.owner else None
    ctx.delete(CHECKOUTS, compound(outcome.user_id, outcome.uow_id))
    if outcome.status == "FAILED":
        for traces in _by_pattern((used.traces if used else []) + outcome.relied_on):
            _count_failure(ctx, traces)
            if outcome.toxic:
                ctx.announce(ToxicUowTraced(traces[0], outcome.uow_id))
    if outcome.lessons:
        sources, recalled = _sources(ctx, outcome, used), set(outcome.used if used else ())
        for lesson in outcome.lessons:
            harvest.teach(ctx, lesson, sources, votes=lesson.key not in recalled)


def take_flag(ctx: HandlerContext, flag: Flag) -> None:
    used = ctx.get(RELIANCES, compound(flag.user_id, flag.uow_id))
    for traces in _by_pattern((used.traces if used else []) + flag.traces):
        if not flag.counted:
            _count_failure(ctx, traces)
        quarantine.strike(ctx, traces[0], flag.uow_id, again=flag.was_toxic)


def forget_reliance(ctx: HandlerContext, used: Reliance) -> None:
    ctx.delete(RELIANCES, used.key)


def _take_used(ctx: HandlerContext, outcome: Outcome) -> Reliance:
    for key in outcome.used:
        entries.access(ctx, visible(ctx, outcome.actor_id, key))
    used = _resolve(ctx, (outcome.user_id, outcome.uow_id), outcome.actor_id, outcome.used)
    used.due = ctx.after_days(ctx.policy.uow_retention_days) + 1
    return ctx.put(RELIANCES, used, used.key)


def _sources(ctx: HandlerContext, outcome: Outcome, used: Reliance | None) -> Sources:
    """`used` is None if the keys are another role's."""
    by_key: dict[str, Values] = (
        values_shown(ctx, used) if used else {key: {} for key in outcome.used}
    )
    shown = {parent_id(outcome.used_in, key): values for key, values in by_key.items()}
    return Sources(list(shown), shown, outcome.actor_id, (outcome.user_id, outcome.uow_id))


def _by_pattern(traces: list[Trace]) -> list[list[Trace]]:
    found: dict[tuple[str, str], list[Trace]] = {}
    for trace in dict.fromkeys(traces):
        found.setdefault((trace.key, trace.digest), []).append(trace)
    return list(found.values())


def _count_failure(ctx: HandlerContext, traces: list[Trace]) -> None:
    """Once for each of the actors who holds the pattern or, if none does, on the blueprint."""
    pattern = ctx.edit(PATTERNS, traces[0].digest, traces[0].key)
    if pattern is None:
        return
    own = [ctx.edit(ENTRIES, pattern.key, trace.actor_id) for trace in traces]
    held = [entry for entry in own if entry is not None and entry.digest == pattern.digest]
    for entry in held:
        entries.count(ctx, pattern, entry, failures=1)
    if not held and blueprint_copy(ctx, pattern):
        entries.count(ctx, pattern, None, failures=1)


def note_checkout(ctx: HandlerContext, message: Checkout, shown: list[Entry]) -> None:
    """A later checkout by the same actor overrides the earlier one key by key."""
    key = compound(message.user_id, message.uow_id)
    record = ctx.edit(CHECKOUTS, key) or ctx.put(CHECKOUTS, CheckedOut(key=key), key)
    # Only in case the `Outcome` goes to a worker that does not know this table.
    record.due = ctx.after_days(ctx.policy.uow_silence_days + ctx.policy.uow_retention_days)
    shown_to = record.sights[message.actor_id] = record.sights.pop(message.actor_id, ActorView())
    shown_to.digests |= {entry.key: entry.digest for entry in shown}
    shown_to.actions |= {entry.key: action for entry in shown if (action := _action(entry))}
    shown_to.whole = len(shown) < message.limit


def _resolve(view: View, uow: tuple[str, str], actor_id: str, keys: list[str]) -> Reliance:
    """For a UOW, named by its user and its id, that `actor_id` is ending now."""
    reliance = Reliance(key=compound(*uow), traces=[])
    record = view.get(CHECKOUTS, reliance.key)
    sights = record.sights if record else {}
    own = sights.get(actor_id, ActorView())
    for key in keys:
        if key in own.digests:
            digest, action = own.digests[key], own.actions.get(key)
            reliance.traces.append(Trace(actor_id, key, digest, action))
            continue
        if entry := _entry_now(view, actor_id, key):
            reliance.traces.append(Trace(actor_id, key, entry.digest, _action(entry)))
        if to_others := [
            shown_to.digests[key] for shown_to in sights.values() if key in shown_to.digests
        ]:
            reliance.shown_instead[key] = to_others[-1]
        elif entry and own.whole:
            reliance.shown_instead[key] = None
    return reliance


def reliance_of(view: View, uow: tuple[str, str], actor_id: str, keys: list[str]) -> Reliance:
    """The same whether the UOW's own `Outcome` has reached this role or is still on its way."""
    return view.get(RELIANCES, compound(*uow)) or _resolve(view, uow, actor_id, keys)


def values_shown(view: View, reliance: Reliance) -> dict[str, Values]:
    """By key. One that showed nothing is left out."""
    digests = {trace.key: trace.digest for trace in reliance.traces} | reliance.shown_instead
    return {key: standing(view, key, [digest]) for key, digest in digests.items() if digest}


def standing(view: View, key: str, digests: list[str]) -> Values:
    found = view.get_many(PATTERNS, ((digest, key) for digest in digests))
    return dict.fromkeys(digests, False) | {pattern.digest: pattern.is_toxic for pattern in found}


def _entry_now(view: View, actor_id: str, key: str) -> Entry | None:
    """If all that the actor could be shown is toxic, it was read before the quarantine."""
    return (
        visible(view, actor_id, key)
        or view.get(ENTRIES, key, actor_id)
        or view.get(ENTRIES, key, BLUEPRINT)
    )


def _action(entry: Entry) -> str | None:
    return entry.value["action"] if entry.key.startswith("rule:") else None
