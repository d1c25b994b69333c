"""Detached processes, each with a pid file by which a later command can find and stop it.

No daemon supervises them. One such as supervisord, once killed, forgets its children, and its
successor starts a second server on the same data.
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel, ValidationError

from habitus.local.files import private, private_directory, write_private
from habitus.schemas.errors import Unavailable

_ROTATE_BYTES = 10 * 1024 * 1024
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# From the most telling kind of line to the least. Maven states its cause first, others last.
_CAUSES = (
    (re.compile(r"^habitus: (.+)", re.MULTILINE), -1),
    (re.compile(r"^\[ERROR\] (.+)", re.MULTILINE), 0),
    (re.compile(r"(.*Address (?:already )?in use.*)", re.IGNORECASE), -1),
    (re.compile(r"^Error occurred during initialization of VM\n(.+)", re.MULTILINE), -1),
    (re.compile(r"^(.+)\nError: Could not create the Java Virtual Machine", re.MULTILINE), -1),
    (re.compile(r"^Caused by: (.+)", re.MULTILINE), -1),
    (re.compile(r"(?:FATAL|PANIC|error): +(.+)"), -1),
    (re.compile(r"^([\w.$]*(?:Error|Exception)\b.*)", re.MULTILINE), -1),
    (re.compile(r"^(\S.*)", re.MULTILINE), -1),
)

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 15
_REAP_SECONDS = 2.5
# The program runs only once it is recorded. If we die before that, `read` meets end of file.
_GATE = ("/bin/sh", "-c", 'read -r go && exec "$@"', "sh")


@dataclass(frozen=True)
class Log:
    path: Path
    start: int

    @classmethod
    def begin(cls, path: Path) -> Self:
        size = path.stat().st_size if path.exists() else 0
        if size > _ROTATE_BYTES:
            path.replace(path.with_suffix(".log.1"))
            size = 0
        return cls(path, size)

    def text(self) -> str:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return _COLOUR.sub("", file.read().decode(errors="replace"))

    def cause(self) -> str:
        """The line that best says why the run failed."""
        text = self.text()
        for pattern, which in _CAUSES:
            if lines := pattern.findall(text):
                return _shortened(lines[which].strip())
        return "it wrote nothing"


def _shortened(line: str) -> str:
    """A long line loses its middle: a chain of causes ends in the one that matters."""
    return line if len(line) <= 400 else f"{line[:150]} ... {line[-245:]}"


class Cancelled(Exception):
    """The start was given up, for a cause that is reported elsewhere."""


class Failed(Unavailable):
    def __init__(self, what: str, log: Log) -> None:
        self.cause = log.cause()
        super().__init__(f"{what}: {self.cause} (see {log.path})")


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    cwd: Path | None = None
    environment: Mapping[str, str] | None = None
    stdin: str = ""
    inherit: Sequence[int] = ()
    stop_signal: int = signal.SIGTERM
    notes: Mapping[str, str] = field(default_factory=dict)


class PidFile(BaseModel):
    pid: int
    birth: str | None  # Its `identity`.
    stop_signal: int
    port: int | None = None
    ready: bool = False
    notes: dict[str, str] = {}

    def alive(self) -> bool:
        return self.birth is not None and identity(self.pid) == self.birth


class Processes:
    def __init__(self, home: Path) -> None:
        self.records = home / "run"
        self.logs = home / "logs"
        self.cancelled = threading.Event()
        self._ended: list[int] = []
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.records.glob("*.json"))

    def record(self, name: str) -> PidFile | None:
        try:
            return PidFile.model_validate_json(self._path(name).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def running(self, name: str) -> PidFile | None:
        """The record of a process that became ready and has not ended."""
        record = self.record(name)
        return record if record and record.ready and record.alive() else None

    def run(
        self,
        name: str,
        command: Command,
        doing: str,
        seconds: float = 120,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """Run a program to its end. If it fails, the error says that we could not `doing`."""
        child, _, log = self._spawn(name, command, None)

        def has_ended() -> bool:
            meanwhile()
            return child.poll() is not None

        if not self._until(has_ended, seconds):
            raise Failed(f"could not {doing} in {seconds:.0f} s", log)
        self._path(name).unlink()
        if child.returncode != 0:
            raise Failed(f"could not {doing}", log)

    def start(
        self,
        name: str,
        command: Command,
        port: int | None,
        ready: Callable[[int, Log], bool],
        seconds: float = 120,
    ) -> None:
        """Start a server, and return once `ready(pid, log)`."""
        child, record, log = self._spawn(name, command, port)
        if not self._until(lambda: child.poll() is not None or ready(child.pid, log), seconds):
            raise Failed(f"{name} was not ready in {seconds:.0f} s", log)
        if child.returncode is not None:
            raise Failed(f"{name} did not start", log)
        self._save(name, record, ready=True)

    def stop(self, name: str) -> bool:
        """Stop a process, by force if it lingers. False if it was not running."""
        record = self.record(name)
        was_alive = record is not None and record.alive()
        if record and was_alive:
            # If we are killed now, the next `up` must not trust a process that is on its way out.
            with suppress(OSError):  # A full disk is no reason to leave it running.
                self._save(name, record, ready=False)
            _end(name, record)
            self._ended.append(record.pid)
        if child := self._children.pop(name, None):
            child.poll()
        return was_alive

    def forget(self, names: Iterable[str]) -> None:
        """Drop the records of processes that were stopped."""
        for name in names:
            self._path(name).unlink(missing_ok=True)
        # Until init reaps them, `ps` and `kill -0` still show them. Some inits never do.
        wait_until(lambda: not any(map(psutil.pid_exists, self._ended)), _REAP_SECONDS)
        self._ended.clear()

    def pause(self, seconds: float) -> None:
        if self.cancelled.wait(seconds):
            raise Cancelled

    def _spawn(
        self, name: str, command: Command, port: int | None
    ) -> tuple[subprocess.Popen[bytes], PidFile, Log]:
        self.pause(0)
        private_directory(self.records)
        log = Log.begin(private_directory(self.logs) / f"{name}.log")
        with open(log.path, "ab", opener=private) as output:
            child = self._children[name] = subprocess.Popen(
                [*_GATE, *command.arguments],
                cwd=command.cwd,
                env=command.environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=command.inherit,
                start_new_session=True,
            )
        assert child.stdin is not None
        with child.stdin as gate:
            record = PidFile(
                pid=child.pid,
                birth=identity(child.pid),
                stop_signal=command.stop_signal,
                port=port,
                notes=dict(command.notes),
            )
            self._save(name, record, ready=False)
            gate.write(f"go\n{command.stdin}".encode())
        return child, record, log

    def _until(self, done: Callable[[], bool], seconds: float) -> bool:
        return wait_until(done, seconds, self.pause)

    def _save(self, name: str, record: PidFile, *, ready: bool) -> None:
        record.ready = ready
        write_private(self._path(name), record.model_dump_json())

    def _path(self, name: str) -> Path:
        return self.records / f"{name}.json"


def wait_until(
    done: Callable[[], bool], seconds: float, pause: Callable[[float], None] = time.sleep
) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        pause(_POLL_SECONDS)
    return True


def _end(name: str, record: PidFile) -> None:
    for number in (record.stop_signal, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(record.pid, number)
        if wait_until(lambda: not record.alive(), _GRACE_SECONDS):
            return
    raise Unavailable(f"{name} (pid {record.pid}) does not stop, even when killed")


def identity(pid: int) -> str | None:
    """What tells this process from any other with its pid. None if it has ended."""
    try:
        process = psutil.Process(pid)
        # Where nothing reaps orphans, a dead process stays a zombie for good. Its files and
        # ports are free only when its last thread has gone.
        if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
            return None
        return _linux_identity(pid) if sys.platform == "linux" else repr(process.create_time())
    except (psutil.Error, FileNotFoundError, ProcessLookupError):
        return None


def _linux_identity(pid: int) -> str:
    # psutil's create_time moves when the wall clock is set; ticks since boot do not.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return f"{boot}/{int(after_name[19])}"
