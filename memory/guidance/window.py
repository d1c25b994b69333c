"""A workflow's latest examples, in pages. All that guidance says is counted from these.

So an ending adds to one row, and taking an example out leaves what there would be without it.
"""

from collections.abc import Callable

import msgspec

from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES, pseudonym
from habitus.memory.guidance.examples import (
    MOST_BYTES,
    Heading,
    decode_example,
    decode_heading,
    packed,
)
from habitus.memory.guidance.messages import ExampleGiven, ExampleRetracted
from habitus.memory.guidance.records import (
    EXAMPLE_PAGES,
    FINDINGS,
    WORKFLOWS,
    Page,
    Workflow,
    page_key,
)
from habitus.memory.kernel.context import HandlerContext
from habitus.schemas.times import DAY

PER_PAGE, MOST_SPARED = 16, 16


def add(ctx: HandlerContext, given: ExampleGiven) -> None:
    workflow = ctx.get(WORKFLOWS) or ctx.put(WORKFLOWS, Workflow())
    example = given.example if ctx.get(HORIZON) is None else _without_the_erased(ctx, given)
    number = workflow.newest
    if page := ctx.get(EXAMPLE_PAGES, page_key(number)):
        page = Page(number=number, examples=[*page.examples, example], due=page.due)
    else:
        page = Page(number=number, examples=[example], due=_expiry(ctx, decode_heading(example)))
    ctx.put(EXAMPLE_PAGES, page, page_key(number))
    if given.is_unmarked and not workflow.has_unmarked_steps:
        workflow = ctx.put(WORKFLOWS, msgspec.structs.replace(workflow, has_unmarked_steps=True))
    if workflow.due is None and (given.has_facts or workflow.has_facts):
        _call_for_review(ctx)
    if len(page.examples) >= PER_PAGE or sum(map(len, page.examples)) >= MOST_BYTES:
        _turn(ctx, page)


def retract(ctx: HandlerContext, retracted: ExampleRetracted) -> None:
    text = retracted.example_id.encode()
    for page in ctx.scan(EXAMPLE_PAGES):
        if text in b"".join(page.examples):
            _keep(ctx, page, lambda one: one.id != retracted.example_id)


def expire(ctx: HandlerContext, page: Page) -> None:
    _keep(ctx, page, lambda one: _expiry(ctx, one) > ctx.time)


def erase(ctx: HandlerContext, page: Page, person: str) -> bool:
    """Their UOWs go, and their steps in others' UOWs become nobody's. Whether there were any."""
    theirs = [one for one in page.examples if decode_heading(one).user_id == person]
    rest = [_anonymised(one, person.__eq__) for one in page.examples if one not in theirs]
    if theirs and (findings := ctx.edit(FINDINGS)):
        findings.conditions = []  # without them, too few may share a value that one names
    if has_changed := rest != page.examples:
        _store(ctx, page.number, rest)
    return has_changed


def _turn(ctx: HandlerContext, full: Page) -> None:
    """Begin a page, and let the oldest go. A user who fills pages alone pushes out only their own.

    Two may go at a time, so that a window that has been set smaller is reached.
    """
    workflow = ctx.edit(WORKFLOWS) or Workflow()
    workflow.newest += 1
    users = {decode_heading(one).user_id for one in full.examples}
    last_to_go = workflow.newest + ctx.policy.guidance_window // -PER_PAGE
    for number in range(workflow.oldest, last_to_go)[:2]:
        workflow.oldest = number + 1
        page = ctx.get(EXAMPLE_PAGES, page_key(number)) if len(users) == 1 else None
        if (
            others := [e for e in page.examples if decode_heading(e).user_id not in users]
            if page
            else []
        ):
            _store(ctx, number, others)
            workflow.spared.append(number)
        else:
            ctx.delete(EXAMPLE_PAGES, page_key(number))
    # What was spared goes in its turn, once others' work is coming in again.
    if len(workflow.spared) > (MOST_SPARED if len(users) == 1 else 0):
        for _ in range(max(1, len(workflow.spared) - MOST_SPARED)):
            ctx.delete(EXAMPLE_PAGES, page_key(workflow.spared.pop(0)))


def _keep(ctx: HandlerContext, page: Page, stays: Callable[[Heading], bool]) -> None:
    _store(ctx, page.number, [one for one in page.examples if stays(decode_heading(one))])


def _store(ctx: HandlerContext, number: int, examples: list[msgspec.Raw]) -> None:
    if examples:
        due = min(_expiry(ctx, decode_heading(one)) for one in examples)
        ctx.put(EXAMPLE_PAGES, Page(number=number, examples=examples, due=due), page_key(number))
    else:
        ctx.drop(EXAMPLE_PAGES, page_key(number))
    findings = ctx.get(FINDINGS)
    if not (ctx.count(EXAMPLE_PAGES) or (findings and findings.offered)):
        ctx.delete(WORKFLOWS)
        ctx.delete(FINDINGS)
    elif (workflow := ctx.get(WORKFLOWS)) and workflow.has_facts and workflow.due is None:
        _call_for_review(ctx)


def _call_for_review(ctx: HandlerContext) -> None:
    if workflow := ctx.edit(WORKFLOWS):
        workflow.has_facts, workflow.due = True, ctx.stamp


def _expiry(ctx: HandlerContext, example: Heading) -> int:
    """That of its UOW."""
    return example.at + round(ctx.policy.uow_retention_days * DAY) + 1


def _without_the_erased(ctx: HandlerContext, given: ExampleGiven) -> msgspec.Raw:
    """An actor's erasure may have passed this lane while the example was on its way."""

    def is_erased(actor_id: str) -> bool:
        stone = ctx.get(TOMBSTONES, pseudonym(ctx.policy, ctx.tenant, actor_id))
        return stone is not None and stone.at >= given.began_at

    horizon = ctx.get(HORIZON)
    if horizon is None or horizon.latest < given.began_at:
        return given.example
    user_id = decode_heading(given.example).user_id  # whose erasure comes behind their examples
    return _anonymised(given.example, lambda actor: actor != user_id and is_erased(actor))


def _anonymised(raw: msgspec.Raw, is_erased: Callable[[str], bool]) -> msgspec.Raw:
    example = decode_example(raw)
    erased = set(filter(is_erased, {step.actor_id for step in example.course.steps}))
    for step in example.course.steps:
        if step.actor_id in erased:
            step.actor_id = ""
    return packed(example) if erased else raw
