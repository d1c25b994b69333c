"""No figure counts unless every answer was right."""

from collections import defaultdict
from collections.abc import Iterable

from benchmarks.speed.load import Answer
from habitus.schemas.envelope import Json


class BenchmarkError(Exception):
    """A row that cannot be measured, or whose answers were wrong."""


def check_commands(expected: dict[str, list[Answer]], commands: Iterable[Json]) -> None:
    """A command may come twice, as delivery is at least once, but only as the very same."""
    first: dict[str, Json] = {}
    got: defaultdict[str, list[Answer]] = defaultdict(list)
    for command in commands:
        if command["id"] not in first:
            first[command["id"]] = command
            got[command["event_id"]].append(answer_of(command))
        elif first[command["id"]] != command:
            raise BenchmarkError(f"two different commands have the id {command['id']}")
    if wrong := [key for key in {**expected, **got} if got.get(key) != expected.get(key)]:
        key = wrong[0]
        raise BenchmarkError(
            f"{len(wrong)} events were answered wrongly: "
            f"{key} got {got.get(key)}, and should get {expected.get(key)}"
        )


def check_echoes(events: list[Json], replies: Iterable[Json]) -> None:
    """A peer owes each event a reply."""
    if wrong := {event["id"] for event in events} ^ {reply["event_id"] for reply in replies}:
        raise BenchmarkError(f"{len(wrong)} replies are missing or stray, such as {min(wrong)}")


def answer_of(command: Json) -> Answer:
    return Answer(command["verdict"], command["rule_id"], command["delay_ms"])
