"""Rows that are stored as JSON arrays can gain a field, and still read what was stored before."""

import msgspec
import pytest

import habitus.agents.topology  # noqa: F401 (it makes every table)
from habitus.memory.kernel.tables import Record, encode

# As released. A field may be added after these, but none may move or go.
PLACES = {
    "Uow": "id active_at status agent_id path_length latest_steps approvals checked_out_as "
    "rules_used rules_taught failures applications slots cache_keys inputs waiting runs_procedure "
    "trail trail_of_starts traces blamed toxic due",
    "RuleCounts": "applied successes failures first_applied_at last_applied_at last_applied_uow "
    "errors_prevented questions_spared runs_avoided saved days due",
    "Profile": "name totals runs due",
    "PathStep": "role_id actor_id name failed bound",
    "Course": "steps approvals attributes",
    "Example": "id at user_id status course",
    "Heading": "id at user_id",
    "Application": "rule_id era open retry",
    "Trace": "actor_id key digest action",
    "Day": "applications cost_usd",
    "Trail": "completed steps",
    "Awaiting": "recall_id stamp",
    "Visit": "key digest after",
    "Call": "outcome caller time",
    "Protected": "plugin since is_running excused held_at",
    "Link": "parent digests partly after",
    "Sighting": "span person",
}


def array_like(base=msgspec.Struct):
    for kind in base.__subclasses__():
        if kind.__module__.startswith("habitus.memory") and kind.__struct_config__.array_like:
            yield kind
        yield from array_like(kind)


KINDS = {kind.__name__: kind for kind in array_like() if not kind.__subclasses__()}


@pytest.mark.parametrize("name", KINDS)
def test_no_field_has_moved(name):
    places = PLACES[name].split()
    assert list(KINDS[name].__struct_fields__[: len(places)]) == places


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if issubclass(kind, Record)])
def test_a_record_gains_a_field_after_its_due(name):
    kind = KINDS[name]

    class Later(kind, kw_only=True):
        added: int = 0

    required = [field for field in msgspec.structs.fields(kind) if field.required]
    before = kind(*(field.type() for field in required), due=5)
    read = msgspec.json.decode(encode(before), type=Later)
    assert (read.due, read.added) == (5, 0)
    read.added = 7
    assert msgspec.json.decode(encode(read), type=kind) == before
