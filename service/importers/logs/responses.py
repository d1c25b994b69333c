"""Joins stored responses into runs: each holds only one turn of a model's work."""

from collections import defaultdict, deque
from collections.abc import Iterator

from habitus.service.importers.logs.chat import Transcript
from habitus.service.importers.logs.records import dig, text_at


def is_response(transcript: Transcript) -> bool:
    record = transcript.record
    return isinstance(dig(record, "output"), list) or bool(dig(record, "previous_response_id"))


def runs_of(responses: list[Transcript]) -> Iterator[list[Transcript]]:
    """Those of one conversation, or that follow each other by `previous_response_id`."""
    conversations: defaultdict[str, list[Transcript]] = defaultdict(list)
    loose = []
    for response in sorted(responses, key=_created):
        if conversation := text_at(response.record, "conversation.id", "conversation"):
            conversations[conversation].append(response)
        else:
            loose.append(response)
    yield from conversations.values()
    yield from _chains(loose)


def _chains(responses: list[Transcript]) -> Iterator[list[Transcript]]:
    """Where a chain forks, the first branch goes on and each other is a run of its own."""
    followers: defaultdict[str, deque[int]] = defaultdict(deque)
    for number, response in enumerate(responses):
        if previous := text_at(response.record, "previous_response_id"):
            followers[previous].append(number)
    following = {
        number: waiting.popleft()
        for number, response in enumerate(responses)
        if (waiting := followers.get(text_at(response.record, "id")))
    }
    left, followed = dict(enumerate(responses)), set(following.values())
    # What is left after the chains that have a beginning can only be a circle.
    for number in sorted(left, key=followed.__contains__):
        chain = []
        while number in left:
            chain.append(left.pop(number))
            number = following.get(number, -1)
        if chain:
            yield chain


def _created(response: Transcript) -> float:
    try:
        return float(text_at(response.record, "created_at"))
    except ValueError:
        return 0
