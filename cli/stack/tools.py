"""The programs that the stack runs: the machine's if they are new enough, else our own."""

import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from habitus.cli.stack.files import locked, remove_tree
from habitus.cli.stack.processes import Command, Processes
from habitus.cli.stack.progress import say

Version = tuple[int, ...]
_FETCH_SECONDS = 1800
_WHOLE = ".complete"


class Tools:
    """Downloads. Several stacks may share them, through a link to one directory."""

    def __init__(self, directory: Path, processes: Processes) -> None:
        self.directory = directory.resolve()
        self._processes = processes

    def has(self, name: str) -> bool:
        return (self.directory / name / _WHOLE).exists()

    def fetch(
        self,
        name: str,
        title: str,
        arguments: Sequence[str | Path],
        environment: Mapping[str, str] | None = None,
    ) -> Path:
        """The directory `name`, which the program `arguments` fills unless it is already whole."""
        target = self.directory / name
        if self.has(name):
            return target
        self.directory.mkdir(parents=True, exist_ok=True)
        waiting = f"waiting for another download of {title}"
        with locked(self.directory / f"{name}.lock", waiting, self._processes.pause) as lock:
            if not self.has(name):
                say(f"fetching {title} (first use only)")
                began = time.monotonic()
                remove_tree(target)
                # The program holds the lock too, in case it outlives us.
                command = Command(
                    arguments,
                    cwd=self.directory,
                    environment=environment,
                    inherit=[lock],
                    stop_signal=signal.SIGKILL,
                )
                self._processes.run(f"fetch-{name}", command, f"fetch {title}", _FETCH_SECONDS)
                (target / _WHOLE).touch()
                say(f"fetched {title} in {time.monotonic() - began:.0f} s")
        return target

    def conda(self, package: str, version: str, *, alone: bool = False) -> Path:
        """The prefix of a conda-forge package. `alone` leaves out what it depends on."""
        name = f"{package}-{version}"
        installer = [sys.executable, "-P", str(Path(__file__).with_name("conda.py"))]
        places = [str(self.directory / name), str(self.directory / "conda-cache" / name)]
        wanted = [f"{package} {version}.*", *(["--alone"] if alone else [])]
        return self.fetch(
            name, f"{package} {version} from conda-forge", installer + places + wanted
        )


def on_path(program: str) -> list[Path]:
    found = shutil.which(program)
    return [Path(found).absolute()] if found else []


def first_suitable(
    candidates: Iterable[Path],
    suits: Callable[[Version], bool],
    environment: Mapping[str, str] | None = None,
) -> Path | None:
    for program in candidates:
        found = version_of(program, environment)
        if found and suits(found):
            return program
    return None


def version_of(program: Path, environment: Mapping[str, str] | None = None) -> Version | None:
    """What `program --version` says, or None if it does not run."""
    try:
        answer = subprocess.run(
            [program, "--version"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb"[ =](\d+(?:\.\d+)*)", answer.stdout)
    return tuple(int(part) for part in found[1].split(b".")) if found else None
