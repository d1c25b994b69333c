"""What the stack needs to know of Kafka, Postgres and Redis."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from habitus.local.logs import Log
from habitus.local.processes import Command, Processes
from habitus.local.tools import Tools


class Server(ABC):
    name: ClassVar[str]
    usual_port: ClassVar[int]

    def __init__(self, home: Path, tools: Tools, processes: Processes) -> None:
        self.data = home / "data" / self.name
        self.tools = tools
        self.processes = processes

    @abstractmethod
    def address(self, port: int) -> str: ...

    @abstractmethod
    def prepare(self, port: int) -> Command:
        """Fetch and set up whatever is missing, and say how to run the server, which is down."""

    @abstractmethod
    def is_ready(self, pid: int, log: Log) -> bool:
        """Whether this very process serves. A stranger on its port must not count."""

    def clean_up(self) -> None:  # noqa: B027
        """Remove what a killed server has left behind."""
