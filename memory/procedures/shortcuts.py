"""Phrases that a user has taught to stand for something longer."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.procedures.language import plain
from habitus.memory.procedures.records import (
    OF_SHORTCUTS,
    SHORTCUTS,
    USAGE,
    Frame,
    Plan,
    Shortcut,
    Step,
    Usage,
)
from habitus.schemas.errors import Refusal
from habitus.schemas.procedures import ShortcutDeleted

_LONGEST_PHRASE, _LONGEST_MEANING = 255, 4096


def teach(ctx: HandlerContext, phrase: str, means: str) -> None:
    if len(phrase) > _LONGEST_PHRASE or len(means) > _LONGEST_MEANING:
        raise Refusal(
            "too_large",
            f"text: a shortcut has at most {_LONGEST_PHRASE} characters, "
            f"and its meaning {_LONGEST_MEANING}",
        )
    key, limit = plain(phrase), ctx.policy.max_procedures_per_user
    if ctx.get(SHORTCUTS, key) is None and ctx.count(SHORTCUTS) >= limit:
        raise Refusal("too_large", f"text: a user has at most {limit} shortcuts")
    ctx.put(SHORTCUTS, Shortcut(phrase=phrase, means=means, created_at=ctx.time), key)
    ctx.put(USAGE, Usage(), key, OF_SHORTCUTS)


def as_instruction(ctx: HandlerContext, shortcut: Shortcut) -> Frame:
    """A run of one call, for a meaning that starts no procedure."""
    step = Step(label="step_1", action="instruction", parameters={"text": shortcut.means})
    plan = Plan(name=shortcut.phrase, steps=[step])
    return Frame(plan=plan, started_at=ctx.time, usage=(plain(shortcut.phrase), OF_SHORTCUTS))


def delete(ctx: HandlerContext, event: ShortcutDeleted) -> None:
    key = plain(event.phrase)
    if ctx.get(SHORTCUTS, key) is None:
        raise Refusal("not_found", f"phrase: this user has no shortcut {event.phrase!r}")
    ctx.delete(SHORTCUTS, key)
    ctx.delete(USAGE, key, OF_SHORTCUTS)
