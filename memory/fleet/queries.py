"""Reading how a tenant's dependencies stand and stood, for routes, commands and the console."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from habitus.memory.fleet.dependencies import DEPENDENCIES, Dependency
from habitus.memory.fleet.history import MINUTE, MINUTES, Minute
from habitus.memory.kernel.context import Reader, View
from habitus.schemas.dependencies import DependencyState
from habitus.schemas.errors import Refusal
from habitus.schemas.times import format_time

RECENT_MINUTES = 5
MINUTES_KEPT = 24 * 60
_WORST_FIRST: tuple[DependencyState, ...] = ("down", "paused", "throttled", "healthy")


@dataclass(frozen=True, slots=True)
class Standing:
    """A dependency now. Paces are in calls a second, and the counts are of five minutes."""

    plugin: str
    state: DependencyState
    since: str
    for_one_user: bool  # it is down, but nobody else has called
    held: int
    pace: float | None  # that is in force
    learned_pace: float | None  # as it stood at last after a 429
    failed_probes: int
    next_probe_at: str | None  # only a held step can be a probe, so it may come later
    retry_after: str | None
    calls: int
    errors: int
    throttled: int
    error_rate: float | None


@dataclass(frozen=True, slots=True)
class Span:
    """One minute or several. `state`, `held` and `pace` are as they stood at its end."""

    start: str
    minutes: int
    state: DependencyState
    held: int
    most_held: int
    pace: float | None
    calls: int
    errors: int
    throttled: int
    error_rate: float | None


@dataclass(frozen=True, slots=True)
class Report:
    dependency: Standing
    history: list[Span]


def error_rate(calls: int, errors: int, throttled: int) -> float | None:
    """The share of calls that ended in an error of the vendor's, or in a 429."""
    return (errors + throttled) / calls if calls else None


def recent_keys(now: int) -> list[str]:
    """Those of the latest minutes' rows, oldest first."""
    return [Minute(plugin="", start=start).key for start in _starts(now, RECENT_MINUTES)]


def list_dependencies(
    reader: Reader, now: int, limit: int | None = None, offset: int = 0
) -> list[Standing]:
    """Those in trouble come first."""
    found = [dependency for _, dependency in reader.rows(DEPENDENCIES, owner="")]
    found.sort(key=lambda one: (_WORST_FIRST.index(one.state), one.plugin))
    return _standings(reader.view(""), found[offset:][:limit], now)


def is_known(reader: Reader, plugin: str) -> bool:
    return reader.view("").get(DEPENDENCIES, plugin) is not None


def get_dependency(reader: Reader, plugin: str, now: int) -> Standing:
    return _standings(reader.view(""), [_existing(reader, plugin)], now)[0]


def report_on(reader: Reader, plugin: str, now: int, minutes: int) -> Report:
    """The history has each of these minutes, oldest first, from the first that is known."""
    dependency = _existing(reader, plugin)
    rows = {row.start: row for _, row in reader.rows(MINUTES, owner="", group=plugin)}
    starts = _starts(now, minutes)
    earlier = [row for start, row in rows.items() if start < starts[0]]
    last = earlier[-1] if earlier else None if rows else _unchanged(dependency)
    history = []
    for start in starts:
        if row := rows.get(start) or (last and _quiet_after(last)):
            history.append(_span(start, row, max(row.most_held, last.held if last else 0)))
            last = row
    return Report(_standings(reader.view(""), [dependency], now)[0], history)


def joined(spans: Sequence[Span]) -> Span:
    """Spans that follow each other, as one."""
    counts, last = _counts(spans), spans[-1]
    return Span(
        spans[0].start,
        sum(span.minutes for span in spans),
        last.state,
        last.held,
        max(span.most_held for span in spans),
        last.pace,
        *counts,
        error_rate(*counts),
    )


def by_state(history: list[Span]) -> list[Span]:
    """A span for each stretch in one state."""
    return [joined(list(spans)) for _, spans in groupby(history, lambda span: span.state)]


def _existing(reader: Reader, plugin: str) -> Dependency:
    if (dependency := reader.view("").get(DEPENDENCIES, plugin)) is None:
        raise Refusal("not_found", f"the plugin {plugin} has had no protected call, and no pause")
    return dependency


def _starts(now: int, minutes: int) -> range:
    end = now // MINUTE * MINUTE + MINUTE
    return range(end - minutes * MINUTE, end, MINUTE)


def _counts(parts: Iterable[Span | Minute]) -> tuple[int, int, int]:
    calls = errors = throttled = 0
    for part in parts:
        calls += part.calls
        errors += part.errors
        throttled += part.throttled
    return calls, errors, throttled


def _standings(view: View, dependencies: list[Dependency], now: int) -> list[Standing]:
    keys = recent_keys(now)
    recent: dict[str, list[Minute]] = {one.plugin: [] for one in dependencies}
    for row in view.get_many(MINUTES, ((key, plugin) for plugin in recent for key in keys)):
        recent[row.plugin].append(row)
    return [standing_of(one, now, *_counts(recent[one.plugin])) for one in dependencies]


def standing_of(
    dependency: Dependency, now: int, calls: int, errors: int, throttled: int
) -> Standing:
    outage, not_before = dependency.outage, dependency.not_before
    probes_at = outage and not dependency.is_paused and max(outage.next_probe_at, not_before)
    if outage and probes_at and outage.probe is not None and probes_at < now:
        probes_at = outage.probe_until  # unless the one that is under way ends before then
    return Standing(
        plugin=dependency.plugin,
        state=dependency.state,
        since=format_time(dependency.since),
        for_one_user=bool(dependency.only),
        held=dependency.held,
        pace=_pace_of(dependency),
        learned_pace=dependency.learned_pace,
        failed_probes=outage.probes if outage else 0,
        next_probe_at=format_time(probes_at) if probes_at else None,
        retry_after=format_time(not_before) if not_before > now else None,
        calls=calls,
        errors=errors,
        throttled=throttled,
        error_rate=error_rate(calls, errors, throttled),
    )


def _pace_of(dependency: Dependency) -> float | None:
    return dependency.pace.per_second if dependency.pace else None


def _unchanged(dependency: Dependency) -> Minute:
    """Every change leaves a row, so with none it has stood like this for as long as rows last."""
    pace = _pace_of(dependency)
    return Minute(plugin="", start=0, held=dependency.held, state=dependency.state, pace=pace)


def _quiet_after(last: Minute) -> Minute:
    return Minute(plugin="", start=0, held=last.held, state=last.state, pace=last.pace)


def _span(start: int, row: Minute, most_held: int) -> Span:
    counts = _counts([row])
    standing = row.state, row.held, most_held, row.pace
    return Span(format_time(start), 1, *standing, *counts, error_rate(*counts))
