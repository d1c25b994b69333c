from itertools import permutations

import msgspec
import orjson

from habitus.engine.outbox import Acknowledge, Send, render
from habitus.engine.receipts import Chain, Receipt
from habitus.engine.topics import MAX_RECORD_BYTES, Topics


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
