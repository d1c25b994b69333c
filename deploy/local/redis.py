"""Redis. It is a cache of Postgres, so it keeps nothing on disk."""

from pathlib import Path

from habitus.local.files import private_directory
from habitus.local.logs import Log
from habitus.local.ports import LOOPBACK
from habitus.local.processes import Command
from habitus.local.server import Server
from habitus.local.tools import first_suitable, on_path


class Redis(Server):
    name = "redis"
    usual_port = 6379

    def address(self, port: int) -> str:
        return f"redis://{LOOPBACK}:{port}/0"

    def prepare(self, port: int) -> Command:
        options = ["--bind", LOOPBACK, "--port", str(port), "--save", "", "--appendonly", "no"]
        return Command([self._program(), *options], cwd=private_directory(self.data))

    def is_ready(self, pid: int, log: Log) -> bool:
        return "Ready to accept connections" in log.text()

    def _program(self) -> Path:
        found = first_suitable(on_path("redis-server"), lambda version: version >= (7,))
        return found or self.tools.conda("redis-server", "8") / "bin" / "redis-server"
