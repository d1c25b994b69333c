"""Results on standard output, and everything else on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

import orjson


def print_json_lines(values: Iterable[Any]) -> None:
    """Flushed at once, so that a program at the other end of a pipe can take turns with us."""
    text = b"".join(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE) for value in values)
    if text:
        sys.stdout.buffer.write(text)
        sys.stdout.buffer.flush()


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(orjson.dumps(value, option=orjson.OPT_INDENT_2) + b"\n")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
