"""A step event in, its command out: from the mirror where that is safe, else from the stream."""

from contextlib import aclosing, suppress

import orjson

from habitus.api.gateway import Gateway
from habitus.memory.rules.decide import groups_read
from habitus.memory.rules.quick import decide_quickly
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable
from habitus.schemas.ids import command_id, fingerprint
from habitus.schemas.outputs import DeadLetter, RuleCommand
from habitus.schemas.steps import StepEvent
from habitus.streams.publisher import Outgoing
from habitus.streams.records import read_since
from habitus.streams.seal import seal
from habitus.streams.topics import SERVED, Topics

_CLOCK_SKEW_MS = 60_000


async def decide(gateway: Gateway, event: StepEvent, raw: bytes) -> Json:
    """`raw` must hold the event's time, so that the stream decides by the same one."""
    outgoing = Outgoing(raw, event.user_id, event.TYPE)
    if quick := await _from_mirror(gateway, event):
        command, decision = quick
        outgoing.headers[SERVED] = seal(await gateway.store.policy(), event, decision)
        await gateway.publisher.send([outgoing])
        return command
    (chain,) = await gateway.publisher.follow([outgoing])
    outcome = await gateway.publisher.in_time(chain.begun)
    wanted = command_id(event.tenant, event.user_id, event.id)
    for output in outcome.outputs:
        if output["id"] == wanted:
            return output
        if output["type"] == DeadLetter.TYPE:
            raise Refusal(output["reason"], output["detail"])
    return await earlier_command(gateway, event, wanted)


async def _from_mirror(gateway: Gateway, event: StepEvent) -> tuple[Json, bytes] | None:
    request = fingerprint(event.tenant, event.user_id, event.id)
    with suppress(Unavailable):
        groups = groups_read(event.role_id)
        if copies := await gateway.mirror.read_once(event.tenant, event.user_id, groups, request):
            quick = decide_quickly(copies, event)
            return None if quick is None or await gateway.store.has_applied(request) else quick
    return None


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
                    if command["id"] == wanted:
                        return command
    raise Refusal("invalid_event", "id: was used before, and no command for it is left in Kafka")
