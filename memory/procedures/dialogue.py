"""What the user says: a reply to the UOW's run, a lesson, or a request that starts a procedure."""

from functools import lru_cache
from typing import Any

from habitus.memory import uows
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import compound
from habitus.memory.procedures import language, runs, shortcuts
from habitus.memory.procedures.expressions import element, said
from habitus.memory.procedures.interpreter import finish_step
from habitus.memory.procedures.records import (
    PROCEDURES,
    RUNS,
    SAID,
    SHORTCUTS,
    Frame,
    Pause,
    Run,
    StoredProcedure,
    Value,
)
from habitus.memory.rules.triggers import compile_regex
from habitus.schemas.procedures import Utterance


def handle_utterance(ctx: HandlerContext, event: Utterance) -> None:
    run = ctx.edit(RUNS, event.uow_id)
    if run is not None and run.pause is not None:
        uows.touch(ctx, event.uow_id)
        _reply(ctx, run, run.pause, event.text)
    elif lesson := language.teaching(event.text):
        shortcuts.teach(ctx, *lesson)
        message = 'From now on "{}" means: {}'.format(*lesson)
        runs.report(ctx, event.uow_id, lesson[0], "taught", message=message)
    else:
        _request(ctx, event)


def _request(ctx: HandlerContext, event: Utterance) -> None:
    shortcut = ctx.get(SHORTCUTS, language.plain(event.text))
    text = shortcut.means if shortcut else event.text
    if procedure := _best_match(ctx, text):
        frame = Frame(plan=procedure.plan, started_at=ctx.time, usage=(procedure.name, ""))
        params = {k: v for k, v in (event.params or {}).items() if v is not None and v != ""}
        known = _named_groups(procedure, text) | params
        frame.said = {name: said(name, value) for name, value in known.items()}
    elif shortcut:
        frame = shortcuts.as_instruction(ctx, shortcut)
    else:
        runs.report(ctx, event.uow_id, None, "no_match", message="No procedure matches that.")
        return
    # A shortcut's meaning may say "auto", while its phrase was put as a question.
    auto = language.says_auto(text) and not language.is_question(event.text)
    runs.start(ctx, event.uow_id, frame, auto=auto)


def _reply(ctx: HandlerContext, run: Run, pause: Pause, text: str) -> None:
    expects = pause.fields.get("expects")
    if language.is_cancel(text) or (expects == "yes_no" and language.yes_or_no(text) is False):
        runs.end(ctx, run, "cancelled", f"{run.name} is cancelled.")
    elif pause.status == "call":
        waits_for = "an answer about " if pause.held_by else ""
        message = f'Still waiting for {waits_for}{pause.fields["action"]}. Say "cancel" to stop.'
        runs.report(ctx, run.uow_id, run.name, "busy", message=message)
    elif _UNDERSTAND[expects](run, pause, text):
        runs.proceed(ctx, run)
    else:
        runs.keep_alive(ctx, run)
        runs.report(ctx, run.uow_id, run.name, pause.status, **pause.fields)


def _take_yes(run: Run, pause: Pause, text: str) -> bool:
    if not language.yes_or_no(text):
        return False
    run.consented += pause.origins
    run.agreed = True
    return True


def _take_choice(run: Run, pause: Pause, text: str) -> bool:
    choices = Value(content=pause.fields["choices"], origins=pause.origins, nouns=pause.nouns)
    index = language.chosen(choices.content, text)
    if index is None:
        return False
    choice = element(choices, index)
    run.consented.append(choice.origins[-1])
    finish_step(run, choice)
    return True


def _take_value(run: Run, pause: Pause, text: str) -> bool:
    if not text.strip():
        return False
    frame, (root, _, name) = run.frame, pause.reference.partition(".")
    if root == SAID:
        frame.said[name] = said(name, text.strip(), frame.prefix)
    else:
        origin = compound(frame.step_id, "answer", pause.reference)
        frame.answers[pause.reference] = Value(content=text.strip(), origins=[origin])
    return True


_UNDERSTAND = {"yes_no": _take_yes, "choice": _take_choice, None: _take_value}


def _best_match(view: View, text: str) -> StoredProcedure | None:
    return next((p for p in sorted(view.scan(PROCEDURES), key=rank) if matches(p, text)), None)


@lru_cache(maxsize=4000)
def trigger_of(pattern: str) -> Any:
    return compile_regex(pattern)


def matches(procedure: StoredProcedure, text: str) -> bool:
    return trigger_of(procedure.trigger).search(text.encode()) is not None


def _named_groups(procedure: StoredProcedure, text: str) -> dict[str, str]:
    # As bytes, since a pattern may split a character with \C.
    found = trigger_of(procedure.trigger).search(text.encode())
    groups = {
        name: (value or b"").decode(errors="replace").strip()
        for name, value in found.groupdict().items()
    }
    return {name: value for name, value in groups.items() if value}


def rank(procedure: StoredProcedure) -> tuple[float, int, int, str]:
    """The lowest wins."""
    return -procedure.priority, -len(procedure.trigger), -len(procedure.plan.steps), procedure.name
