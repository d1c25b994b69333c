"""Files of rules and of events, for the commands that check or try them."""

import os
from collections.abc import Iterator
from pathlib import Path

from habitus.cli.memory_text import printable
from habitus.cli.printing import say
from habitus.cli.rules.sources import RuleSources
from habitus.memory.rules.plan import Declared
from habitus.memory.rules.rulebooks import Rulebook
from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Event
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.policy import Policy
from habitus.service.importers.events import read_events
from habitus.service.importers.files import label, note

_YAML = (".yaml", ".yml")
_MOST_FILES = 20_000


def read_rules(
    path: str, policy: Policy, book: Rulebook | None = None, user_id: str | None = None
) -> list[Declared]:
    return RuleSources(policy, book, user_id, declaring=False).read([path])


def read_folder(
    path: str, policy: Policy, book: Rulebook | None, user_id: str | None
) -> list[Declared]:
    """Every YAML file in it and below it, or else the one file that `path` names."""
    if not path:  # an unset variable must not stand for the current folder
        raise HabitusError("the folder's name is empty")
    paths = _yaml_files(path) if Path(path).is_dir() else [path]
    return RuleSources(policy, book, user_id, declaring=True).read(paths)


def _yaml_files(folder: str) -> list[str]:
    """Hidden ones are passed over. One that cannot be read is an error, or it would be pruned."""

    def fail(error: OSError) -> None:
        raise HabitusError(f"cannot read {error.filename}: {error.strerror}")

    found: dict[Path, str] = {}
    entered = set[Path]()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        entered.add(Path(parent).resolve())
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and Path(parent, name).resolve() not in entered
        )
        for path in (Path(parent, name) for name in sorted(files) if name[0] != "."):
            if path.suffix.lower() in _YAML:
                if not path.is_file():
                    raise HabitusError(f"cannot read {path}: it is no file, or a link to none")
                found.setdefault(path.resolve(), str(path))
            elif {*_YAML, ".json"}.intersection(map(str.lower, path.suffixes)):
                note(printable(f"{path} is passed over: its name ends in neither .yaml nor .yml"))
        if len(found) > _MOST_FILES:
            raise HabitusError(f"{folder} has more than {_MOST_FILES:,} YAML files")
    return list(found.values())


def good_events(path: str, policy: Policy) -> Iterator[Event]:
    """A bad event is left out, as a worker would leave it out, and reported at the end."""
    time, good, bad, first_fault = 0, 0, 0, ""
    for line, raw in read_events(path):
        try:
            event = decode_event(raw, policy, time=time)
        except Refusal as refusal:
            bad, first_fault = bad + 1, first_fault or f"line {line}: {refusal.detail}"
            continue
        time, good = event.time, good + 1
        yield event
    if not good:
        raise HabitusError(f"{label(path)} holds no events" + (f"; {first_fault}" if bad else ""))
    if bad:
        say(f"Left out {bad:,} of {good + bad:,} events as invalid; the first is on {first_fault}")
