"""`--database FILE`, which every command that reaches habitus takes."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

_VARIABLE = "HABITUS_DATABASE"
_HELP = "An SQLite file, in the place of Kafka, Postgres and Redis."
_OPTION = inspect.Parameter(
    "database",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[Path | None, typer.Option(metavar="FILE", help=_HELP)],
)


def offer_database(app: typer.Typer) -> None:
    """The option sets the variable while the command runs, so all that read settings see it."""
    bare = app.registered_callback  # as in `habitus rules`, which lists them
    for command in (*app.registered_commands, bare):
        if command and command.callback and not _takes_it(command.callback):
            command.callback = _with_database(command.callback)
    for group in app.registered_groups:
        if group.typer_instance is not None:
            offer_database(group.typer_instance)


@contextmanager
def naming(database: str) -> Iterator[None]:
    """With "", the settings are those of the full stack, whichever file the shell names."""
    before, os.environ[_VARIABLE] = os.environ.get(_VARIABLE, ""), database
    try:
        yield
    finally:
        os.environ[_VARIABLE] = before


def _takes_it(command: Callable[..., Any]) -> bool:
    return _OPTION.name in inspect.signature(command).parameters and hasattr(command, "__wrapped__")


def _with_database(command: Callable[..., Any]) -> Callable[..., Any]:
    """A command that has a parameter of this name is also given the file."""
    signature = inspect.signature(command)
    others = [one for one in signature.parameters.values() if one.name != _OPTION.name]

    @wraps(command)
    def run(*args: Any, database: Path | None = None, **options: Any) -> Any:
        if _OPTION.name in signature.parameters:
            options[_OPTION.name] = database
        if database is None:
            return command(*args, **options)
        with naming(str(database)):
            return command(*args, **options)

    run.__signature__ = signature.replace(parameters=[*others, _OPTION])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | {_OPTION.name: _OPTION.annotation}
    return run
