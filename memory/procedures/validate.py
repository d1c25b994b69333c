"""From a procedure as a person wrote it to one that can be stored, and warnings about it."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError

from habitus.memory.procedures.dialogue import matches, rank, trigger_of
from habitus.memory.procedures.expressions import parse_condition
from habitus.memory.procedures.records import SAID, Plan, Step, StoredProcedure
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, describe
from habitus.schemas.procedures import KEPT_FIELDS, Procedure, ProcedureStep

_MENTIONS_A_STEP = re.compile(r"\bstep_\d+\.")
_HANDED_DOWN = (
    "parameters",
    "extract_from_user",
    "required",
    "use_captured",
    "capture_result",
    "workflow_name",
)
_Scope = tuple[str, ...]  # the elements of the loops around a step
_SMALL_TALK = (
    "",
    "Hello, how are you today?",
    "Thanks, that is all for now.",
    "What can you do?",
    "I am not sure about that, let me think and come back to it.",
)
# One tool call serves each of these, so no chain of calls should start on it.
_SINGLE_REQUESTS = (
    "Create a task",
    "Create a project",
    "Show my tasks",
    "Send a message",
    "Add a note",
)
_MOST_OF_A_KIND = 10


def parse_procedure(written: Json, time: int) -> tuple[StoredProcedure, list[Json]]:
    """The procedure and its warnings. Raises `Refusal`, as `invalid_procedure`."""
    definition = {key: value for key, value in written.items() if key not in KEPT_FIELDS}
    try:
        procedure = Procedure.model_validate(definition)
    except ValidationError as error:
        raise Refusal("invalid_procedure", describe(error, "procedure")) from None
    try:
        trigger_of(procedure.trigger_pattern)
    except ValueError as error:
        raise _invalid("trigger_pattern", str(error)) from None
    planner = _Planner()
    stored = StoredProcedure(
        definition=definition | {"name": procedure.name},
        plan=planner.plan(procedure),
        trigger=procedure.trigger_pattern,
        priority=procedure.priority or 0,
        examples=procedure.examples or [],
        created_at=time,
    )
    return stored, planner.warnings


def _invalid(place: str, fault: str) -> Refusal:
    return Refusal("invalid_procedure", f"procedure.{place}: {fault}")


class _Planner:
    def __init__(self) -> None:
        self.warnings: list[Json] = []
        self._captured: dict[str, list[str]] = {}  # the fields of each earlier step

    def plan(self, procedure: Procedure) -> Plan:
        self._check_keys(procedure, "")
        self._check_keys(procedure.workflow, "workflow.")
        plan = Plan(name=procedure.name, description=procedure.description or "", steps=[])
        for index, written in enumerate(procedure.workflow.steps):
            place = f"workflow.steps.{index}"
            label = f"step_{index + 1 if written.step is None else written.step}"
            if label in self._captured:
                raise _invalid(f"{place}.step", f"there is already a {label}")
            plan.steps.append(step := self._step(written, label, place, ()))
            self._captured[label] = [inner.capture for inner in step.walk() if inner.capture]
        plan.criteria = procedure.workflow.success_criteria or procedure.success_criteria or ""
        plan.checked = self._is_condition(plan.criteria)
        return plan

    def _step(self, written: ProcedureStep, label: str, place: str, scope: _Scope) -> Step:
        self._check_keys(written, f"{place}.")
        step = Step(
            label=label,
            description=written.description or "",
            waits=bool(written.wait_for_user),
            destructive=bool(written.destructive),
        )
        if written.condition is not None:
            return self._branch(step, written, place, scope)
        if written.then or written.otherwise:
            raise _invalid(f"{place}.condition", "required with then or else")
        if written.action is None:
            raise _invalid(f"{place}.action", "required, unless the step has a condition")
        if isinstance(written.collection, str):
            self._check_reference(written.collection, f"{place}.collection", scope)
        if written.action == "for_each":
            return self._loop(step, written, place, scope)
        if written.do is not None:
            raise _invalid(f"{place}.do", "only for_each takes it")
        if written.action in ("confirm_selection", "confirm_batch"):
            return self._question(step, written, place)
        return self._call(step, written, place, scope)

    def _branch(self, step: Step, written: ProcedureStep, place: str, scope: _Scope) -> Step:
        step.kind, step.condition = "branch", written.condition or ""
        try:
            references = parse_condition(step.condition, scope).references
        except ValueError as error:
            raise _invalid(f"{place}.condition", str(error)) from None
        for reference in references:
            self._check_reference(reference, f"{place}.condition", scope)
        if written.then:
            then = _inner(written.then, written, gates=True)
            step.then = self._step(then, step.label, f"{place}.then", scope)
        if written.otherwise:
            otherwise = _inner(written.otherwise, written, gates=True)
            step.otherwise = self._step(otherwise, step.label, f"{place}.else", scope)
        if not (written.then or written.otherwise):
            if written.action is None:
                raise _invalid(f"{place}.then", "required with a condition")
            guarded = written.model_copy(update={"condition": None})
            step.then = self._step(guarded, step.label, place, scope)
        return step

    def _loop(self, step: Step, written: ProcedureStep, place: str, scope: _Scope) -> Step:
        if written.collection is None or written.do is None:
            raise _invalid(place, "for_each needs collection and do")
        step.kind, step.collection = "for_each", written.collection
        step.element = written.element or step.element
        body = _inner(written.do, written, gates=False)
        step.body = self._step(body, step.label, f"{place}.do", (*scope, step.element))
        step.capture = next((inner.capture for inner in step.body.walk() if inner.capture), None)
        return step

    def _question(self, step: Step, written: ProcedureStep, place: str) -> Step:
        if written.collection is None and not any(self._captured.values()):
            self._warn("not_captured", f"{place}: no earlier step captures a list to offer")
        step.kind = "confirm_batch" if written.action == "confirm_batch" else "confirm_selection"
        step.collection, step.capture = written.collection, written.capture_result or "selected"
        return step

    def _call(self, step: Step, written: ProcedureStep, place: str, scope: _Scope) -> Step:
        step.action, step.capture = written.action or "", written.capture_result
        if written.action == "execute_workflow":
            if written.workflow_name is None:
                raise _invalid(f"{place}.workflow_name", "required for execute_workflow")
            step.kind, step.action = "execute_workflow", written.workflow_name
        step.parameters, step.uses = written.parameters or {}, written.use_captured or {}
        step.required = written.required or []
        step.extract = list(dict.fromkeys([*(written.extract_from_user or ()), *step.required]))
        for argument, reference in step.uses.items():
            self._check_reference(reference, f"{place}.use_captured.{argument}", scope)
        return step

    def _is_condition(self, criteria: str) -> bool:
        place = "workflow.success_criteria"
        try:
            references = parse_condition(criteria).references
        except ValueError as error:
            if _MENTIONS_A_STEP.search(criteria):
                self._warn("criteria_not_checked", f"{place} is only text for the prompt: {error}")
            return False
        if not all(reference.startswith(("step_", f"{SAID}.")) for reference in references):
            return False  # prose, such as "report.pdf exists"
        for reference in references:
            self._check_reference(reference, place, ())
        return True

    def _check_reference(self, reference: str, place: str, scope: _Scope) -> None:
        root, _, path = reference.partition(".")
        if root in scope or (root == SAID and path):
            return
        if root not in self._captured:
            raise _invalid(place, f"{root[:80]!r} is not an earlier step")
        if not any(not path or f"{path}.".startswith(f"{f}.") for f in self._captured[root]):
            self._warn("not_captured", f"{place}: {root} does not capture {path or 'anything'}")

    def _check_keys(self, written: BaseModel, place: str) -> None:
        """A misspelt key is refused, since a lost `wait_for_user` would remove a safeguard."""
        known = [field.alias or name for name, field in type(written).model_fields.items()]
        for key in written.model_extra or ():
            if meant := get_close_matches(key[:80].lower(), known, n=1, cutoff=0.85):
                raise _invalid(f"{place}{key[:80]}", f"unknown key; did you mean {meant[0]}?")
            self._warn("unknown_key", f"{place}{key[:80]} means nothing to habitus")

    def _warn(self, kind: str, message: str) -> None:
        if len(self.warnings) < 50:
            self.warnings.append({"kind": kind, "message": message})


def _inner(inner: ProcedureStep | str, outer: ProcedureStep, *, gates: bool) -> ProcedureStep:
    """What an inner step leaves unsaid it takes from the step around it. Gates only add up."""
    step = ProcedureStep.model_validate({"action": inner}) if isinstance(inner, str) else inner
    taken = {name: getattr(outer, name) for name in _HANDED_DOWN if getattr(step, name) is None}
    if gates:
        taken |= {name: True for name in ("wait_for_user", "destructive") if getattr(outer, name)}
    return step.model_copy(update=taken)


def review(procedure: StoredProcedure, others: list[StoredProcedure]) -> list[Json]:
    checks = {
        "example_missed": _missed_examples(procedure),
        "too_broad": _too_broad(procedure),
        "takes_example": (m for other in others for m in _taken(procedure, other)),
        "loses_example": (m for other in others for m in _taken(other, procedure)),
        "unknown_procedure": _unknown_callees(procedure, others),
    }
    return [
        {"kind": kind, "message": message}
        for kind, messages in checks.items()
        for _, message in zip(range(_MOST_OF_A_KIND), messages, strict=False)
    ]


def _missed_examples(procedure: StoredProcedure) -> Iterator[str]:
    for example in procedure.examples:
        if not matches(procedure, example):
            yield f"the trigger does not match the example {example!r}"


def _too_broad(procedure: StoredProcedure) -> Iterator[str]:
    chains = len(procedure.plan.steps) > 1
    for text in (*_SMALL_TALK, *(_SINGLE_REQUESTS if chains else ())):
        if matches(procedure, text) and text not in procedure.examples:
            yield f"the trigger also matches {repr(text) if text else 'an empty utterance'}"
            return


def _taken(taker: StoredProcedure, owner: StoredProcedure) -> Iterator[str]:
    if rank(taker) < rank(owner):
        for example in owner.examples:
            if matches(taker, example):
                yield f"{taker.name!r} wins {example!r}, an example of {owner.name!r}"


def _unknown_callees(procedure: StoredProcedure, others: list[StoredProcedure]) -> Iterator[str]:
    known = {other.name for other in others}
    for name in procedure.plan.callees:
        if name not in known:
            yield f"it calls {name!r}, which is not saved yet"
