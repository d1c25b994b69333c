"""The conversation, at a terminal or through a pipe."""

import sys
from collections.abc import Iterator
from contextlib import suppress

from rich.console import Console

from habitus.cli.chat.host import Host
from habitus.memory.procedures.templates import templates
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError

_STYLES = {"done": "green", "taught": "green", "failed": "red", "cancelled": "yellow"}
_COMMANDS = '"tasks" shows the list, "help" these examples, "cancel" stops a run, "quit" leaves.'
_NOT_UNDERSTOOD = 'That does not answer the question. To do something else, say "cancel" first.'


def converse(host: Host) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print("Procedures at work on an example task list. Nothing is saved.", style="bold")
    _help(console)
    last: Json = {}
    for line in _lines(console):
        command = line.lower().removeprefix("/")
        if command in ("quit", "exit"):
            return
        if command == "help":
            _help(console)
        elif command == "tasks":
            console.print("\n".join(f"  {task}" for task in host.tools.tasks))
        else:
            try:
                for step in host.hear(line):
                    if _asks_again(last, step):
                        console.print(_NOT_UNDERSTOOD, style="yellow")
                    _show(console, step)
                    last = step
            except HabitusError as error:
                console.print(str(error), style="red")


def _lines(console: Console) -> Iterator[str]:
    """Piped lines are echoed, so that the output reads as a conversation."""
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` editing and history)
    while True:
        console.print()
        if sys.stdin.isatty():
            try:
                line = input("you> ").strip()
            except EOFError:
                console.print()
                return
        elif raw := sys.stdin.buffer.readline():
            line = raw.decode(errors="replace").strip()
            console.print(f"you> {line}")
        else:
            return
        if line:
            yield line


def _help(console: Console) -> None:
    console.print("Try one of these:")
    for template in templates():
        console.print(f"  {template['procedure']['examples'][0]}", style="cyan")
    console.print("  When I say 'standup', give me a status report", style="cyan")
    console.print(_COMMANDS)


def _asks_again(last: Json, step: Json) -> bool:
    return bool(step["status"] == "confirm" and step["message"] == last.get("message"))


def _show(console: Console, step: Json) -> None:
    if "prompt" in step:
        console.print(f"[{step['procedure']}]", style="bold")
    if step["status"] == "call":
        first, *more = step["outcome"].splitlines() or ["nothing"]
        outcome = "\n    ".join(["", first, *more]) if more else f" {first}"
        console.print(f"  {step['step_id']} {step['action']}:{outcome}", style="dim")
    elif step["status"] == "no_match":
        console.print(f'{step["message"]} "help" shows what does.')
    else:
        console.print(step["message"], style=_STYLES.get(step["status"]))
