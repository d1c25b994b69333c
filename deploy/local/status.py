"""What `habitus status` reports."""

import re

from pydantic import BaseModel


class ProcessStatus(BaseModel):
    pid: int | None
    running: bool


class Status(BaseModel):
    """The address and the pid of a process that is not running are None."""

    api_url: str | None
    kafka: str | None
    postgres_url: str | None
    redis_url: str | None
    processes: dict[str, ProcessStatus]

    def addresses(self) -> dict[str, str]:
        """Of the processes that run, under the names of their settings."""
        return self.model_dump(exclude={"processes"}, exclude_none=True)

    def table(self) -> str:
        addresses = {
            "api": self.api_url,
            "kafka": self.kafka,
            "postgres": re.sub(r":\w+@", ":***@", self.postgres_url or ""),
            "redis": self.redis_url,
        }
        rows = []
        for name, process in self.processes.items():
            state = f"running  pid {process.pid:<8}" if process.running else "stopped"
            rows.append(f"{name:<9} {state} {addresses.get(name) or ''}".rstrip())
        return "\n".join(rows)
