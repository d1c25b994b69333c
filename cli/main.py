"""Entry point: finds the command, and turns errors into one line and an exit status."""

import os
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules

import typer

from habitus.cli import commands
from habitus.cli.collector import tune_gc
from habitus.cli.database import offer_database
from habitus.schemas.errors import HabitusError, Misconfigured, Unavailable

# A command lives in the module of its name, unless it is listed here.
_SHARED_MODULES = {
    "up": "stack",
    "down": "stack",
    "status": "stack",
    "migrate": "processes",
    "worker": "processes",
    "serve": "processes",
}
_WITHOUT_A_FILE = ("chat", "demo", "move", "repartition", "schemas", "simulate", "stack")


def build(wanted: str = "") -> typer.Typer:
    """Only the wanted command is imported: `simulate` should not pay for Faust."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="The memory of workflow engines and AI agents.")(lambda: None)
    modules = [module.name for module in iter_modules(commands.__path__)]
    home = _SHARED_MODULES.get(wanted, wanted.replace("-", "_"))
    for module in [home] if home in modules else modules:
        own = import_module(f"{commands.__name__}.{module}").app
        if module not in _WITHOUT_A_FILE:
            offer_database(own)
        # An app that has a name is a group of subcommands.
        app.add_typer(own, name=own.info.name if isinstance(own.info.name, str) else None)
    return app


def run(arguments: list[str]) -> int:
    arguments = arguments or ["--help"]
    misuse = 1 if _is_like_terraform(arguments) else 2
    try:
        status = build(arguments[0])(arguments, prog_name="habitus", standalone_mode=False)
        sys.stdout.flush()
    except HabitusError as error:
        away = isinstance(error, Unavailable) and not isinstance(error, Misconfigured)
        return _fail(str(error), 1 if away else misuse)
    except typer.TyperException as error:
        return _fail(error.format_message(), misuse)
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except BrokenPipeError:
        # Python flushes standard output again on exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}", misuse)
    return status if isinstance(status, int) else 0


def _is_like_terraform(arguments: list[str]) -> bool:
    """There 2 means that a plan has changes, so no error may have it, even a mistyped command."""
    is_detailed = any(argument.endswith("-detailed-exitcode") for argument in arguments)
    return is_detailed or arguments[:2] in (["rules", "plan"], ["rules", "apply"])


def _fail(message: str, status: int) -> int:
    print("habitus:", " ".join(message.split()), file=sys.stderr)
    return status


def main() -> None:
    tune_gc()  # it also takes a fifth off the imports
    status = run(sys.argv[1:])
    if status and any(thread.daemon for thread in threading.enumerate()):
        # Python aborts if it shuts down while such a thread still waits for standard input.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
