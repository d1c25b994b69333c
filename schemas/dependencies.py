"""The events by which an operator holds the calls to a dependency, and what is published of one."""

from typing import Annotated, Literal

from habitus.schemas.envelope import TenantEvent, limits
from habitus.schemas.outputs import Output

DependencyState = Literal["healthy", "throttled", "down", "paused"]
Plugin = Annotated[str, *limits(min_length=1, max_length=1024)]


class DependencyPaused(TenantEvent):
    """Holds every start of the plugin, with or without a rule, until `dependency-resumed`."""

    TYPE = "dependency-paused"

    plugin: Plugin


class DependencyResumed(TenantEvent):
    """Ends a pause. A dependency that is down is tried again at once."""

    TYPE = "dependency-resumed"

    plugin: Plugin


class DependencyChanged(Output):
    """The starts of a plugin go on freely, go on at a learned pace, or are held."""

    TYPE, TOPIC = "dependency-changed", "memory-changes"

    plugin: str
    state: DependencyState
