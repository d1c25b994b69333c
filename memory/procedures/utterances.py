"""What the user says: a reply to the UOW's run, or else a lesson or a request."""

from habitus.memory import uows
from habitus.memory.kernel.tables import compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.procedures import language, runs, shortcuts, triggers
from habitus.memory.procedures.interpreter import finish_step
from habitus.memory.procedures.plans import SAID
from habitus.memory.procedures.records import RUNS, SHORTCUTS, Frame, Pause, Run, Value
from habitus.memory.procedures.variables import element, said
from habitus.schemas.procedures import Utterance


def hear(turn: Turn, event: Utterance) -> None:
    run = turn.edit(RUNS, event.uow_id)
    if run is not None and run.pause is not None:
        uows.touch(turn, event.uow_id)
        _reply(turn, run, run.pause, event.text)
    elif lesson := language.teaching(event.text):
        shortcuts.teach(turn, *lesson)
        message = 'From now on "{}" means: {}'.format(*lesson)
        runs.tell(turn, event.uow_id, lesson[0], "taught", message=message)
    else:
        _request(turn, event)


def _request(turn: Turn, event: Utterance) -> None:
    shortcut = turn.get(SHORTCUTS, language.plain(event.text))
    text = shortcut.means if shortcut else event.text
    if procedure := triggers.find(turn, text):
        frame = Frame(plan=procedure.plan, started_at=turn.time, usage=(procedure.name, ""))
        params = {k: v for k, v in (event.params or {}).items() if v is not None and v != ""}
        known = triggers.named_groups(procedure, text) | params
        frame.said = {name: said(name, value) for name, value in known.items()}
    elif shortcut:
        frame = shortcuts.as_instruction(turn, shortcut)
    else:
        runs.tell(turn, event.uow_id, None, "no_match", message="No procedure matches that.")
        return
    # A shortcut's meaning may say "auto", while its phrase was put as a question.
    auto = language.says_auto(text) and not language.is_question(event.text)
    runs.start(turn, event.uow_id, frame, auto=auto)


def _reply(turn: Turn, run: Run, pause: Pause, text: str) -> None:
    expects = pause.fields.get("expects")
    if language.is_cancel(text) or (expects == "yes_no" and language.yes_or_no(text) is False):
        runs.end(turn, run, "cancelled", f"{run.name} is cancelled.")
    elif pause.status == "call":
        waits_for = "an answer about " if pause.held_by else ""
        message = f'Still waiting for {waits_for}{pause.fields["action"]}. Say "cancel" to stop.'
        runs.tell(turn, run.uow_id, run.name, "busy", message=message)
    elif _UNDERSTAND[expects](run, pause, text):
        runs.go_on(turn, run)
    else:
        runs.keep_alive(turn, run)
        runs.tell(turn, run.uow_id, run.name, pause.status, **pause.fields)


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

WIRING = [on(Utterance, hear)]
