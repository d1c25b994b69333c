"""Prints the commands and the `Settings` of whichever habitus this process imports."""

import json
import sys
from contextlib import suppress
from unittest.mock import patch

from typer.core import TyperGroup

from habitus.cli.main import main
from habitus.schemas.settings import Settings


def root_command():
    """The console script builds it, and is stopped as it is about to parse `--help`."""
    stopped = patch.object(TyperGroup, "main", autospec=True, return_value=0)
    with stopped as run, patch.object(sys, "argv", ["habitus", "--help"]), suppress(SystemExit):
        main()
    return run.call_args.args[0]


def parameter(one):
    is_option = one.param_type_name == "option"
    many = one.multiple or one.nargs == -1
    return {
        "flags": one.opts + one.secondary_opts if is_option else [],
        "takes": "no value" if is_option and one.is_flag else "values" if many else "a value",
        "required": one.required,
        "choices": one.type_descriptor.choices or [],
        "variable": one.envvar,
        "default": None if callable(one.default) else one.default,
    }


def commands(name, command):
    yield name, [parameter(one) for one in command.params]
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", below)


if __name__ == "__main__":
    found = dict(commands("habitus", root_command()))
    print(json.dumps({"commands": found, "settings": Settings.model_json_schema()}, default=str))
