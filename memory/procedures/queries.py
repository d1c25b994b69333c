"""Reading a user's procedures, shortcuts and runs."""

from habitus.memory.kernel.context import Reader, View
from habitus.memory.procedures.records import (
    OF_SHORTCUTS,
    PROCEDURES,
    RUNS,
    SHORTCUTS,
    USAGE,
    Run,
    StoredProcedure,
    Usage,
)
from habitus.memory.procedures.usage import metrics
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.times import format_time


def with_usage(view: View) -> list[tuple[StoredProcedure, Usage]]:
    view.scan(USAGE)  # one load for all of them
    return [(p, view.get(USAGE, p.name) or Usage()) for p in view.scan(PROCEDURES)]


def procedures(reader: Reader, user_id: str) -> list[Json]:
    """Each as it was written, with its metrics. Any of them can be saved again as it is."""
    return [_show(*pair) for pair in with_usage(reader.view(user_id))]


def procedure(reader: Reader, user_id: str, name: str) -> Json:
    view = reader.view(user_id)
    return _show(_existing(view, name), view.get(USAGE, name) or Usage())


def definitions(reader: Reader, user_id: str, names: list[str] | None = None) -> list[Json]:
    """For export: the named procedures and all that they call, or else every one."""
    view = reader.view(user_id)
    found = [_existing(view, name) for name in dict.fromkeys(names or ())]
    for caller in found:  # grows as it goes
        callees = view.get_many(PROCEDURES, ((name, "") for name in caller.plan.callees))
        found += [callee for callee in callees if callee not in found]
    return [one.definition for one in found or view.scan(PROCEDURES)]


def definition(reader: Reader, user_id: str, name: str) -> Json:
    return _existing(reader.view(user_id), name).definition


def shortcuts(reader: Reader, user_id: str) -> list[Json]:
    view = reader.view(user_id)
    view.scan(USAGE, OF_SHORTCUTS)
    return [
        {"phrase": shortcut.phrase, "means": shortcut.means}
        | {"created_at": format_time(shortcut.created_at)}
        | metrics(view.get(USAGE, key, OF_SHORTCUTS) or Usage())
        for key, shortcut in zip(view.keys(SHORTCUTS), view.scan(SHORTCUTS), strict=True)
    ]


def runs(reader: Reader, user_id: str) -> list[Json]:
    """The runs under way, each with what it waits for, so that a restarted host can go on."""
    return [_show_run(run) for run in reader.view(user_id).scan(RUNS)]


def _existing(view: View, name: str) -> StoredProcedure:
    found = view.get(PROCEDURES, name)
    if found is None:
        raise Refusal("not_found", f"{view.owner} has no procedure {name!r}")
    return found


def _show(stored: StoredProcedure, usage: Usage) -> Json:
    last_used = None if usage.last_used is None else format_time(usage.last_used)
    times = {"created_at": format_time(stored.created_at), "last_used": last_used}
    return stored.definition | metrics(usage) | times


def _show_run(run: Run) -> Json:
    assert run.pause is not None and run.due is not None
    held = run.pause.held_by is not None
    return {
        "uow_id": run.uow_id,
        "procedure": run.name,
        "status": "busy" if held else run.pause.status,
        "started_at": format_time(run.frames[0].started_at),
        "expires_at": format_time(run.due),
        **({} if held else run.pause.fields),
    }
