"""`habitus explain KEY --role ROLE`: who taught a key, and what a quarantine would take."""

from collections import Counter
from typing import TYPE_CHECKING

from habitus.cli.connection import connected
from habitus.cli.memory_text import brief, counted, names, show
from habitus.cli.printing import print_json
from habitus.schemas.parsing import clean_text

if TYPE_CHECKING:
    from habitus.memory.roles.queries import Preview, Taught


def explain_entry(
    tenant: str, role_id: str, key: str, as_json: bool, digest: str | None = None
) -> None:
    from habitus.memory.roles.queries import explain

    role_id, key = clean_text(role_id), clean_text(key)
    found = connected(tenant, lambda s: s.read(lambda r: explain(r, role_id, key, digest)))
    if as_json:
        print_json(found)
        return
    lines = [f"{found.key}, in the role {found.role_id}"]
    for taught in found.values:
        lines += ["", *_value(taught)]
    show([*lines, "", *_preview(found.quarantine_would_take)])


def _value(taught: "Taught") -> list[str]:
    pattern = taught.pattern
    counts = f"{counted(pattern.actors, 'actor')}, {counted(pattern.executions, 'execution')}"
    lines = [f"{brief(pattern.value)}  (digest {pattern.digest})", f"  {pattern.status}: {counts}"]
    for parent in pattern.derived_from:
        digests = " or ".join(
            value.digest
            for value in pattern.derived_from_values
            if (value.role_id, value.key) == (parent.role_id, parent.key)
        )
        which = f"digest {digests}" if digests else "any value"
        lines.append(f"  derived from {names([parent], pattern.role_id)} ({which})")
    if held := pattern.quarantine:
        causes = [f"after the UOW {held.uow_id}"] if held.uow_id else []
        causes += [f"through {names(held.through, pattern.role_id)}"] if held.through else []
        lines.append(f"  in quarantine since {held.since}, {' and '.join(causes) or 'by an admin'}")
        lines.append(f"  to be purged {held.purge_at or 'now'}")
    lines += [
        f"  taught by {entry.context_id} on {entry.created_at[:10]}: "
        f"{entry.successes} succeeded, {entry.failures} failed"
        for entry in taught.teachers
    ]
    return lines


def _preview(preview: "Preview") -> list[str]:
    if not (preview.entries or preview.derived or preview.rules):
        return ["A quarantine would take nothing more."]
    taken = Counter((entry.role_id, entry.key) for entry in preview.entries)
    derived = {(pattern.role_id, pattern.key) for pattern in preview.derived}
    return [
        "A quarantine would take:",
        *(
            f"  {counted(number, 'entry', 'entries')} of {key} in {role_id}"
            + (" (derived)" if (role_id, key) in derived else "")
            for (role_id, key), number in taken.items()
        ),
        *(f"  {rule.user_id}'s rule {rule.rule_id}" for rule in preview.rules),
    ]
