"""Procedures as files, and as lines for a terminal."""

from collections.abc import Callable, Mapping
from typing import Any

import yaml

from habitus.cli.memory_text import show, table
from habitus.cli.printing import print_json, say
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.service.importers.documents import read_document

Columns = Mapping[str, Callable[[Json], object]]

PROCEDURES: Columns = {
    "NAME": lambda p: p["name"],
    "STEPS": lambda p: len(p["workflow"]["steps"]),
    "USED": lambda p: p["times_used"],
    "SUCCESS": lambda p: _percent(p["success_rate"]),
    "LAST USED": lambda p: (p["last_used"] or "never")[:10],
    "TRIGGER": lambda p: _cut(str(p["trigger_pattern"])),
}
SHORTCUTS: Columns = {"PHRASE": lambda s: s["phrase"], "MEANS": lambda s: s["means"]}
RUNS: Columns = {
    "UOW": lambda r: r["uow_id"],
    "PROCEDURE": lambda r: r["procedure"],
    "EXPIRES": lambda r: r["expires_at"][:16],
    "STATUS": lambda r: r["status"],
    "WAITS FOR": lambda r: _cut(r.get("action") or r.get("message", "a rule's question")),
}
TEMPLATES: Columns = {
    "ID": lambda t: t["id"],
    "CATEGORY": lambda t: t["procedure"]["category"],
    "PATTERN": lambda t: t["pattern"],
    "PARAMETERS": lambda t: " ".join(f"{k}={p['default']}" for k, p in t["parameters"].items()),
}
PROPOSALS: Columns = {
    "ID": lambda p: p["id"],
    "SUPPORT": lambda p: p["support"],
    "CONSISTENCY": lambda p: _percent(p["consistency"]),
    "SUCCESS": lambda p: _percent(p["success_rate"]),
    "OTHERS": lambda p: _percent(p["other_success_rate"]),
    "GUESSED": lambda p: "{right} of {guesses}".format(**p["trial"]),
    "BASELINE": lambda p: "{commonest_right} of {guesses}".format(**p["trial"]),
    "STEPS": lambda p: " -> ".join(s + " (repeats)" * (s in p["repeats"]) for s in p["steps"]),
}
ADVICE: Columns = {
    "ADVICE": lambda a: a["kind"],
    "PROCEDURES": lambda a: ", ".join(a["procedures"]),
    "WHY": lambda a: a["message"],
}
LISTINGS: Columns = {
    "NAME": lambda entry: entry["name"],
    "VOTES": lambda entry: entry["votes"],
    "AUTHOR": lambda entry: entry["author"],
    "VERSION": lambda entry: entry["version"],
    "DESCRIPTION": lambda entry: _cut(str(entry["procedure"].get("description") or "")),
}


def print_listing(items: list[Json], columns: Columns, as_json: bool) -> None:
    if as_json:
        print_json(items)
    elif items:
        show(table(list(columns), ([cell(item) for cell in columns.values()] for item in items)))
    else:
        say("None.")


def print_saved(results: list[Json], as_json: bool) -> None:
    if as_json:
        print_json(results)
        return
    for saved in results:
        show([f"{saved['change']} {saved['name']}"])
        for warning in saved["warnings"]:
            say(f"  warning: {warning['message']}")


def print_document(value: Any, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        print(yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True), end="")


def read_procedures(path: str) -> list[Any]:
    """One procedure, a list of them, or a list under the key `procedures`."""
    document = read_document(path)
    if isinstance(document, dict):
        document = document.get("procedures", [document])
    if not isinstance(document, list):
        raise HabitusError(f"{path}: holds neither a procedure nor a list of them")
    return document


class _Dumper(yaml.SafeDumper):
    """Quotes what YAML 1.2 reads as a number but 1.1 does not, such as the text 1e3."""


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    risky = text[:1] in "+-.0123456789" or not text.isprintable()
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if risky else None)


_Dumper.add_representer(str, _text)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _cut(text: str) -> str:
    line = text.partition("\n")[0]
    return line if len(line) <= 50 else f"{line[:47]}..."
