"""A workflow's latest examples, in pages. All that guidance says is counted from these.

So an ending adds to one row, and taking an example out leaves what there would be without it.
"""

from collections import defaultdict
from collections.abc import Callable

import msgspec

from habitus.memory.erasure.tombstones import TOMBSTONES, pseudonym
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
from habitus.memory.kernel.messages import CLOCK
from habitus.schemas.times import DAY

PER_PAGE, MOST_SPARED = 16, 16


def add(ctx: HandlerContext, given: ExampleGiven) -> None:
    workflow = ctx.get(WORKFLOWS) or ctx.put(WORKFLOWS, Workflow())
    example = _without_the_erased(ctx, given)
    number, due = workflow.newest, _expiry(ctx, decode_heading(example))
    page = ctx.get(EXAMPLE_PAGES, page_key(number)) or Page(number=number)
    page = Page(number=number, examples=[*page.examples, example], due=min(due, page.due or due))
    ctx.put(EXAMPLE_PAGES, page, page_key(number))
    if given.is_unmarked and not workflow.has_unmarked_steps:
        workflow = ctx.put(WORKFLOWS, msgspec.structs.replace(workflow, has_unmarked_steps=True))
    if given.has_facts or workflow.has_facts:
        _call_for_review(ctx, workflow, ctx.stamp)
    if len(page.examples) >= PER_PAGE or sum(map(len, page.examples)) >= MOST_BYTES:
        _turn(ctx, page)


def retract(ctx: HandlerContext, retracted: ExampleRetracted) -> None:
    text = retracted.example_id.encode()
    for page in ctx.scan(EXAMPLE_PAGES):
        if text in b"".join(page.examples):
            left = [one for one in page.examples if decode_heading(one).id != retracted.example_id]
            _store(ctx, page.number, left)


def expire(ctx: HandlerContext, page: Page) -> None:
    """The review is left to the next tick: whether this one reached it would depend on the lane."""
    left = [one for one in page.examples if _expiry(ctx, decode_heading(one)) > ctx.time]
    _store(ctx, page.number, left, review_at=ctx.stamp + 1)


def erase(ctx: HandlerContext, page: Page, person: str) -> bool:
    """Their UOWs go, and their steps in others' UOWs become nobody's. Whether there were any."""
    theirs = [one for one in page.examples if decode_heading(one).user_id == person]
    rest = [_anonymised(one, person.__eq__) for one in page.examples if one not in theirs]
    if has_changed := rest != page.examples:
        if findings := ctx.edit(FINDINGS):  # without theirs, too few may share a value
            kept = [] if theirs else findings.conditions
            findings.conditions = [one for one in kept if one.when.value != person]
        _store(ctx, page.number, rest)
    return has_changed


def _turn(ctx: HandlerContext, full: Page) -> None:
    """Begin a page, and let the oldest go. A user who fills pages pushes out only their own.

    Two may go at a time, so that a window that has been set smaller is reached.
    """
    workflow = ctx.edit(WORKFLOWS) or Workflow()
    workflow.newest += 1
    ctx.drop(EXAMPLE_PAGES, page_key(workflow.newest))  # or the store would be asked for it
    filler = _filler(full)
    last_to_go = workflow.newest + ctx.policy.guidance_window // -PER_PAGE
    for number in range(workflow.oldest, last_to_go)[:2]:
        workflow.oldest = number + 1
        page = None if filler is None else ctx.get(EXAMPLE_PAGES, page_key(number))
        examples = page.examples if page else []
        if others := [one for one in examples if decode_heading(one).user_id != filler]:
            _store(ctx, number, others)
            workflow.spared.append(number)
        else:
            ctx.drop(EXAMPLE_PAGES, page_key(number))
    # What was spared goes in its turn, once others' work is coming in again.
    if len(workflow.spared) > (0 if filler is None else MOST_SPARED):
        for _ in range(max(1, len(workflow.spared) - MOST_SPARED)):
            ctx.delete(EXAMPLE_PAGES, page_key(workflow.spared.pop(0)))


def _filler(page: Page) -> str | None:
    """The user who has over two thirds of its bytes."""
    sizes: dict[str, int] = defaultdict(int)
    for one in page.examples:
        sizes[decode_heading(one).user_id] += len(one)
    most = max(sizes, key=sizes.__getitem__)
    return most if 3 * sizes[most] > 2 * sum(sizes.values()) else None


def _store(
    ctx: HandlerContext, number: int, examples: list[msgspec.Raw], review_at: int | None = None
) -> None:
    if examples:
        due = min(_expiry(ctx, decode_heading(one)) for one in examples)
        ctx.put(EXAMPLE_PAGES, Page(number=number, examples=examples, due=due), page_key(number))
    else:
        ctx.drop(EXAMPLE_PAGES, page_key(number))
    findings = ctx.get(FINDINGS)
    if not (ctx.count(EXAMPLE_PAGES) or (findings and findings.offered)):
        ctx.delete(WORKFLOWS)
        ctx.delete(FINDINGS)
    elif (workflow := ctx.get(WORKFLOWS)) and workflow.has_facts:
        _call_for_review(ctx, workflow, review_at or ctx.stamp)


def _call_for_review(ctx: HandlerContext, workflow: Workflow, at: int) -> None:
    """It may be due already, but only later, if a sender's clock was ahead."""
    if (workflow.due is None or workflow.due > at) and (edited := ctx.edit(WORKFLOWS)):
        edited.has_facts, edited.due = True, at


def _expiry(ctx: HandlerContext, example: Heading) -> int:
    """That of its UOW."""
    return example.at + round(ctx.policy.uow_retention_days * DAY) + 1


def _without_the_erased(ctx: HandlerContext, given: ExampleGiven) -> msgspec.Raw:
    """An actor's erasure may have passed this lane while the example was on its way."""
    clock = ctx.get(CLOCK)
    if clock is None or clock.wary_until is None or clock.wary_until < given.began_at:
        return given.example

    def is_erased(actor_id: str) -> bool:
        stone = ctx.get(TOMBSTONES, pseudonym(ctx.policy, ctx.tenant, actor_id))
        return stone is not None and stone.at >= given.began_at

    user_id = decode_heading(given.example).user_id  # whose erasure comes behind their examples
    return _anonymised(given.example, lambda actor: actor != user_id and is_erased(actor))


def _anonymised(raw: msgspec.Raw, is_erased: Callable[[str], bool]) -> msgspec.Raw:
    """An attribute whose value is their id goes too."""
    example = decode_example(raw)
    course = example.course
    texts = {value for value in course.attributes.values() if isinstance(value, str)}
    if not (erased := set(filter(is_erased, texts | {step.actor_id for step in course.steps}))):
        return raw
    course.attributes = {f: value for f, value in course.attributes.items() if value not in erased}
    for step in course.steps:
        if step.actor_id in erased:
            step.actor_id = ""
    return packed(example)
