"""How far the services' clocks are from this machine's, and the brokers' from each other."""

from collections.abc import Iterator

from habitus.drivers.doctor.visit import Visit
from habitus.schemas.findings import Finding, Level, listed

# In seconds: from where it is a warning, and from where a fault.
_BETWEEN_BROKERS, _FROM_OURS = (0.5, 3), (2, 30)
_SYNCHRONIZE = ["sudo timedatectl set-ntp true"]


def compare(visit: Visit) -> Iterator[Finding]:
    """Only what is beyond the doubt of its reading counts."""
    brokers = visit.broker_clocks
    if len(brokers) > 1:
        first = max(brokers, key=lambda name: brokers[name].ahead - brokers[name].doubt)
        last = min(brokers, key=lambda name: brokers[name].ahead + brokers[name].doubt)
        apart = brokers[first].ahead - brokers[last].ahead
        if level := _level(apart - brokers[first].doubt - brokers[last].doubt, _BETWEEN_BROKERS):
            yield Finding(
                "broker-clocks",
                level,
                f"The clock of {first} is {apart:,.1f} s ahead of that of {last}. Brokers' times "
                "order a user's events across topics, so a step's end can come before its start.",
                "On each broker's machine, turn on time synchronization:",
                _SYNCHRONIZE,
            )
    near = {}
    for name, clock in (*sorted(brokers.items()), *sorted(visit.other_clocks.items())):
        if level := _level(abs(clock.ahead) - clock.doubt, _FROM_OURS):
            way = "ahead of" if clock.ahead > 0 else "behind"
            yield Finding(
                "clock",
                level,
                f"The clock of {name} is {abs(clock.ahead):,.1f} s {way} this machine's. "
                "Time-outs, expiries and ages are off by as much.",
                "On whichever machine is wrong, turn on time synchronization:",
                _SYNCHRONIZE,
            )
        else:
            near[name] = abs(clock.ahead) + clock.doubt
    if near:
        within = f"{max(*near.values(), 0.01):.2f} s"
        yield Finding("clock", "ok", f"Within {within} of this machine's: {listed(near, 9)}.")
    if visit.unread_clocks:
        yield Finding(
            "broker-clocks",
            "unchecked",
            f"Could not check the clock of {listed(visit.unread_clocks)}. A broker tells its time "
            "only by stamping a record, and none was stamped just now.",
            *_how_to_read(visit),
        )


def _how_to_read(visit: Visit) -> tuple[str, list[str]]:
    if visit.may_write and visit.topic_partitions:
        return "Run this again while events flow.", []
    start = "Write" if visit.topic_partitions else "After `habitus migrate`, write"
    return f"{start} one empty record through each broker:", ["habitus doctor --broker-clocks"]


def _level(seconds: float, limits: tuple[float, float]) -> Level | None:
    return "fault" if seconds > limits[1] else "warning" if seconds > limits[0] else None
