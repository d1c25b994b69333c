import asyncio
from itertools import permutations

import msgspec
import orjson
import pytest

from habitus.cli.publishing import publish_and_wait
from habitus.engine.outbox import Acknowledge, Send, render
from habitus.engine.publishing import Publisher
from habitus.engine.receipts import Chain, Receipt
from habitus.engine.topics import MAX_RECORD_BYTES, Topics
from habitus.schemas.errors import Unavailable
from habitus.schemas.settings import Settings


async def test_a_chain_ends_with_its_last_receipt_whatever_their_order():
    receipts = [
        Receipt("l:1:0", ["l:1:a", "l:1:b"], False, ["root"]),
        Receipt("l:1:a", ["l:1:c"], False, ["a"]),
        Receipt("l:1:b", [], False, ["b"]),
        Receipt("l:1:c", [], False, ["c"]),
    ]
    for order in permutations(receipts):
        chain = Chain("l:1")
        for receipt in order:
            assert not chain.ended.done()
            chain.take(receipt)
            chain.take(Receipt(receipt.ticket, [], True, []))  # sent again after a crash
        assert chain.ended.result().outputs == ["root", "a", "b", "c"]


async def test_outputs_too_large_for_one_receipt_all_arrive():
    outputs = [{"n": n, "text": "x" * 1_000_000} for n in range(20)]
    items = [Send("h.replies", "ada", orjson.dumps(output)) for output in outputs]
    _, receipts = render([*items, Acknowledge("l:1:0", [], False, len(items))], {}, Topics("h."))
    chain = Chain("l:1")
    for receipt in receipts:
        assert len(receipt.value) < MAX_RECORD_BYTES
        chain.take(msgspec.json.decode(receipt.value, type=Receipt))
    assert chain.ended.result().outputs == outputs


PAGES, PATIENCE = 8, 0.2


class Paging(Publisher):
    """Its worker takes twice the publisher's patience for all the pages, and may stop early."""

    def __init__(self, pages_done):
        super().__init__(Settings(wait_seconds=PATIENCE))
        self.pages_done = pages_done

    async def send(self, events):
        raise NotImplementedError

    async def follow(self, events):
        chain = Chain("l:1")
        for page in range(self.pages_done):
            further = [f"l:1:{page + 1}"] if page + 1 < PAGES else []
            receipt = Receipt(f"l:1:{page}", further, False, [{"type": "page"}])
            asyncio.get_running_loop().call_later((page + 1) * PATIENCE / 4, chain.take, receipt)
        return [chain]


async def as_a_route(publisher):
    return await publisher.write({})


async def as_a_command(publisher):
    outcomes = []
    await publish_and_wait(publisher, [b"{}"], outcomes.append, timeout=PATIENCE)
    return outcomes[0].outputs


@pytest.mark.parametrize("wait", [as_a_route, as_a_command])
async def test_a_publisher_waits_for_as_long_as_pages_are_being_done(wait):
    assert len(await wait(Paging(PAGES))) == PAGES
    with pytest.raises(Unavailable, match="no worker answered"):
        await wait(Paging(2))
