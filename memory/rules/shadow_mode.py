"""One switch that puts all of a tenant's rules in shadow."""

from habitus.memory.kernel.letters import Letter
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.rules.records import SWITCHES, Switches
from habitus.schemas.rules import ShadowModeSet


class SwitchesSet(Letter):
    shadow: bool


def _set_shadow_mode(turn: Turn, event: ShadowModeSet) -> None:
    """It goes by way of the tenant, so that every lane sees two changes in the same order."""
    turn.tell_every_lane(SwitchesSet(shadow=event.enabled))


def _set_switches(turn: Turn, letter: SwitchesSet) -> None:
    turn.put(SWITCHES, Switches(shadow=letter.shadow))


WIRING = [on(ShadowModeSet, _set_shadow_mode), on(SwitchesSet, _set_switches)]
