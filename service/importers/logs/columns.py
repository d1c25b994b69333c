"""Which column holds what: the XES keys first, then the headers of Disco, pm4py, bupaR and ProM."""

import re
import unicodedata
from collections.abc import Iterable

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.formats import not_understood
from habitus.service.importers.logs.model import Options, tidy

REQUIRED = ("case", "step", "time", "actor")

# In the order of preference. Case, spaces and punctuation do not count.
_HEADERS = {
    "case": "case:concept:name, case id, case, case name, case key, case number, trace id, trace",
    "step": "concept:name, event concept:name, activity, activity name, activity id, step, "
    "step name, task, task name, event name, event, ocel:activity",
    "time": "time:timestamp, event time:timestamp, complete timestamp, timestamp, complete time, "
    "end timestamp, end time, event time, date time, time, end date, complete, end, "
    "start timestamp, start time, start date, start, dd-MM-yyyy:HH.mm, date, ocel:timestamp",
    "actor": "org:resource, event org:resource, resource, resource id, resource name, actor, "
    "actor id, originator, performer, user, user id",
    "role": "org:role, event org:role, role, role id",
    "group": "org:group, event org:group, group",
    "lifecycle": "lifecycle:transition, event lifecycle:transition, lifecycle, lifecycle id, "
    "registration type",
    "date": "date",
}
_ORGANISATION_KEYS = {"role": "org:role, event org:role", "group": "org:group, event org:group"}
_BUPAR_ONLY = frozenset({".order", "activity_instance_id", "lifecycle_id", "case_concept_name"})


def find_columns(header: list[str], options: Options) -> dict[str, int]:
    """The place of each need that this row, taken as the header, can meet."""
    exact = [tidy(cell) for cell in header]
    loose = [_loosely(cell) for cell in exact]
    places = {}
    # Beside org: keys, a plain `role` or `group` is just another attribute, as it is in XES.
    has_keys = {"orgresource", "orgrole", "orggroup"}.intersection(loose)
    for need, usual in (_HEADERS | _ORGANISATION_KEYS if has_keys else _HEADERS).items():
        named = getattr(options, need, None)
        if named and tidy(named) in exact:
            places[need] = exact.index(tidy(named))
            continue
        for wanted in map(_loosely, [named] if named else usual.split(",")):
            if wanted and wanted in loose:
                places[need] = loose.index(wanted)
                break
    if options.role:
        places.pop("group", None)
    return places


def is_from_bupar(header: list[str]) -> bool:
    return any(tidy(cell).casefold() in _BUPAR_ONLY for cell in header)


def require(
    found: Iterable[str], needs: Iterable[str], options: Options, header: Iterable[str], name: str
) -> None:
    """Refuse a log that lacks a column that is needed, or that the user named."""
    named = {need: column for need in _HEADERS if (column := getattr(options, need, None))}
    met = set(found)
    if not (missing := [need for need in dict.fromkeys([*named, *needs]) if need not in met]):
        return
    columns = [tidy(column)[:40] for column in header if column.strip()]
    listing = ", ".join(columns[:30]) + (", ..." if len(columns) > 30 else "")
    if (first := missing[0]) in named:
        fault = f"has no column {named[first]!r} for --{first}"
    else:
        flags = ", ".join(f"--{need}" for need in missing)
        fault = f"has no column known to hold the {', '.join(missing)}: name it with {flags}"
    # With so few known columns, it may be no table at all.
    error = not_understood if len(met.intersection(REQUIRED)) < 2 else HabitusError
    raise error(f"{name} {fault} (it has: {listing})")


def _loosely(header: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", header).casefold())
