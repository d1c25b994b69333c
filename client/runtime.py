"""All of a client that needs pydantic, msgspec or httpx. Making the first client loads it.

It is not left to the first step, which would spend its engine's time on it, and in each fork again.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Final

from habitus.client import graphs, nodes
from habitus.client.calls import Call
from habitus.client.connection import Clock, Connection
from habitus.client.execution import Execution
from habitus.client.guidance import Guidance
from habitus.client.link import Silence
from habitus.client.settings import ClientSettings, read_settings
from habitus.client.transport import Transport
from habitus.schemas.outputs import Condition, NextStep, RuleCommand
from habitus.schemas.settings import Settings

if TYPE_CHECKING:
    from habitus.client.client import Habitus


class Runtime:
    """A class, because a module that a function returns has no types."""

    exports: Final = {
        kind.__name__: kind for kind in (Condition, Guidance, NextStep, RuleCommand, Settings)
    }
    read_settings = staticmethod(read_settings)

    @staticmethod
    def connect(settings: ClientSettings) -> Connection:
        if settings.database is None:
            return Connection(settings, partial(_http_transport(), settings), Clock())
        from habitus.client import embedded  # it loads the whole engine

        embedded.check_database(settings)
        settings.local_decisions = False  # the file is at hand, and each step is on it at once
        return Connection(settings, partial(embedded.EmbeddedTransport, settings), Clock())

    @staticmethod
    def check_halts(habitus: "Habitus") -> None:
        nodes.Halts(graphs.current_node(), habitus).check()

    @staticmethod
    async def execute(call: Call) -> Any:
        if type(call) is Call and (node := graphs.current_node()) is not None:
            return await nodes.NodeCall(call, node).execute()
        return await Execution(call).run()

    @staticmethod
    def as_command(answer: RuleCommand | Silence) -> RuleCommand | None:
        return answer if isinstance(answer, RuleCommand) else None


@cache
def _http_transport() -> Callable[[ClientSettings], Transport]:
    """Neither a file nor `LocalHabitus` needs httpx."""
    from habitus.client.http_transport import HttpTransport

    return HttpTransport
