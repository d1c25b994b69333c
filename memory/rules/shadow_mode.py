"""One switch that puts all of a tenant's rules in shadow."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Message
from habitus.memory.rules.records import SWITCHES, Switches
from habitus.schemas.rules import ShadowModeSet


class SwitchesSet(Message):
    shadow: bool


def set_shadow_mode(ctx: HandlerContext, event: ShadowModeSet) -> None:
    """It goes by way of the tenant, so that every lane sees two changes in the same order."""
    ctx.broadcast(SwitchesSet(shadow=event.enabled))


def set_switches(ctx: HandlerContext, message: SwitchesSet) -> None:
    ctx.put(SWITCHES, Switches(shadow=message.shadow))
