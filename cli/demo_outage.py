"""The demo's outage. The workers go by the broker's clock, so its hour is played by the simulator.

A file then gets the same events, for the console to show.
"""

from collections.abc import Iterator
from pathlib import Path

import orjson

from habitus.drivers.embedded.writer import Writer
from habitus.engine.publishing import Outgoing
from habitus.memory.fleet import queries
from habitus.memory.fleet.history import MINUTE
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Json
from habitus.schemas.settings import Settings
from habitus.schemas.times import SECOND
from habitus.storage.sqlite.file import SqliteFile
from habitus.testing.outage import PEERS, PLUGIN, RULE, Outcome, Protected, World, play


def tell_outage(file: Path) -> Iterator[tuple[str, str]]:
    """What happens, and what comes of it. It ends about now."""
    world, now = World(), wall_clock()
    habitus = Protected(world, (now - round(world.ends_at * SECOND)) // MINUTE * MINUTE)
    yield "One rule, with no parameters", f"{RULE['rule_type']}, for the whole {RULE['scope']}"

    outcome = play(world, habitus)
    report = habitus.simulator.read(
        "default", lambda reader: queries.report_on(reader, PLUGIN, now, queries.MINUTES_KEPT)
    )
    down_at = next(time for time, state in habitus.states if state == "down")
    up_at = next(time for time, _ in habitus.states if time > world.up_at)
    failures = [time for time, status in outcome.calls if status == 503]
    probes, held = sum(time > down_at for time in failures), queries.joined(report.history)
    yield (
        f"The vendor of {world.users} users goes down",
        f"their steps are held after {len(failures) - probes} failed calls",
    )
    yield (
        f"It stays down for {world.minutes:g} minutes",
        f"{held.most_held:,} steps wait, and {probes} take turns to probe",
    )
    yield (
        f"It is back, with a hidden limit of {world.limit:g}/s",
        f"a probe gets through after {up_at - world.up_at:.0f} s",
    )
    if pace := report.dependency.learned_pace:
        yield "", f"they go on, oldest first, at a learned pace of {pace:.0f}/s"
    yield f"{len(outcome.runs):,} runs under habitus", _totals(outcome)
    for name, peer in PEERS.items():
        yield f"{name} instead", _totals(play(world, peer))
    _keep(habitus.events, file)


def _totals(outcome: Outcome) -> str:
    return f"{outcome.lost:,} lost, {outcome.refused:,} calls refused"


def _keep(events: list[Json], path: Path) -> None:
    """In the place of the last demo's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    file = SqliteFile(path)
    try:
        writer = Writer(file, Settings.model_construct(clock_enabled=False))
        writer.apply([Outgoing.of(orjson.dumps(event)) for event in events])
    finally:
        file.close()
