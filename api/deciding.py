"""A step event in, its command out: from the mirror where that is safe, else from the stream."""

from contextlib import aclosing

import orjson

from habitus.api.erasure import is_erased
from habitus.api.gateway import Gateway
from habitus.api.metrics import decided_from
from habitus.memory.erasure.tombstones import HORIZON
from habitus.memory.rules.decide import Rows, groups_read
from habitus.memory.rules.quick import decide_quickly
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable
from habitus.schemas.ids import command_id, fingerprint
from habitus.schemas.outputs import DeadLetter, RuleCommand
from habitus.schemas.steps import StepEvent
from habitus.storage.copies import Copies
from habitus.streams.publisher import Outgoing
from habitus.streams.records import read_since
from habitus.streams.seal import seal
from habitus.streams.topics import SERVED, Topics

_CLOCK_SKEW_MS = 60_000


async def decide(gateway: Gateway, event: StepEvent, raw: bytes) -> Json:
    """`raw` must hold the event's time, so that the stream decides by the same one."""
    if command := await _serve(gateway, event, raw):
        decided_from["mirror"].inc()
        return command
    (chain,) = await gateway.publisher.follow([Outgoing(raw, event.user_id, event.TYPE)])
    outcome = await gateway.publisher.in_time(chain.begun)
    wanted = command_id(event.tenant, event.user_id, event.id)
    for output in outcome.outputs:
        if output["id"] == wanted:
            decided_from["stream"].inc()
            return output
        if output["type"] == DeadLetter.TYPE:
            raise Refusal(output["reason"], output["detail"])
    command = await earlier_command(gateway, event, wanted)
    decided_from["repeat"].inc()
    return command


async def _serve(gateway: Gateway, event: StepEvent, raw: bytes) -> Json | None:
    """The command from the mirror, once Kafka has its event. None if the stream must answer."""
    request = fingerprint(event.tenant, event.user_id, event.id)
    try:
        groups = [*groups_read(event.role_id), (HORIZON, "")]
        copies = await gateway.mirror.read_once(event.tenant, event.user_id, groups, request)
    except Unavailable:
        return None
    if copies is None or _may_be_erased(copies, event):
        return None
    if (quick := decide_quickly(copies, event, gateway.settings.unknown_effect)) is None:
        return None
    command, decision = quick
    headers = {SERVED: seal(await gateway.store.policy(), event, decision)}
    # Both at once: if the event proves to be a repeat, the worker drops it with its decision.
    is_repeat = gateway.mirror.repeats.ask(request)
    (sent,) = await gateway.publisher.send([Outgoing(raw, event.user_id, event.TYPE, headers)])
    if await is_repeat:  # or a worker was faster than the probe, and applied this very record
        applied = await gateway.store.locate(event.tenant, event.id, event.user_id)
        if [one.position for one in applied] != [(sent.topic, sent.partition, sent.offset)]:
            return None
    return command


def _may_be_erased(copies: Copies, event: StepEvent) -> bool:
    """Only the stream has the tombstones, and it would refuse what had been answered here."""
    horizon = copies.index(HORIZON, Rows).by_key.get("")
    return horizon is not None and event.time < horizon.wary_until


async def earlier_command(gateway: Gateway, event: StepEvent, wanted: str) -> Json:
    """A repeat causes no output, so its command is read back from where it was published."""
    topic = Topics(gateway.settings.topic_prefix).output_of[RuleCommand.TYPE]
    for sighting in await gateway.store.locate(event.tenant, event.id, event.user_id):
        since = sighting.at - _CLOCK_SKEW_MS
        async with aclosing(
            read_since(gateway.settings, [topic], since, key=event.user_id)
        ) as records:
            async for record in records:
                if wanted.encode() in record.value:
                    command: Json = orjson.loads(record.value)
                    if command["id"] == wanted and not await is_erased(
                        gateway.store, command, record.timestamp
                    ):
                        return command
    raise Refusal("invalid_event", "id: was used before, and no command for it is left in Kafka")
