"""One switch that puts all of a tenant's rules in shadow."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.kernel.wiring import on
from habitus.memory.rules.records import SWITCHES, Switches
from habitus.schemas.rules import ShadowModeSet


class SwitchesSet(Message):
    shadow: bool


def _set_shadow_mode(ctx: HandlerContext, event: ShadowModeSet) -> None:
    """It goes by way of the tenant, so that every lane sees two changes in the same order."""
    ctx.tell_every_lane(SwitchesSet(shadow=event.enabled))


def _set_switches(ctx: HandlerContext, letter: SwitchesSet) -> None:
    ctx.put(SWITCHES, Switches(shadow=letter.shadow))


WIRING = [on(ShadowModeSet, _set_shadow_mode), on(SwitchesSet, _set_switches)]
