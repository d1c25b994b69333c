"""The programs that the stack runs: the machine's if they are new enough, else our own."""

import re
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from signal import SIGKILL

from habitus.local.files import locked, remove_tree
from habitus.local.processes import Command, Processes
from habitus.local.progress import Download
from habitus.schemas.errors import HabitusError

Version = tuple[int, ...]
_FETCH_SECONDS = 1800
_WHOLE = ".complete"
_LONGEST_ANCHOR = 255  # The room that conda packages leave for it in their binaries.


class Tools:
    """Downloads. Several stacks may share them, through a link to one directory."""

    def __init__(self, directory: Path, processes: Processes) -> None:
        self.directory = directory.resolve()
        self._processes = processes

    def has(self, name: str) -> bool:
        return (self.directory / name / _WHOLE).exists()

    def fetch(self, name: str, title: str, command: Command, downloads: Path) -> Path:
        """The directory `name`, which `command` fills by way of `downloads` unless it is whole."""
        target = self.directory / name
        if self.has(name):
            return target
        self.directory.mkdir(parents=True, exist_ok=True)
        waiting = f"waiting for another download of {title}"
        with locked(self.directory / f"{name}.lock", waiting, self._processes.pause) as lock:
            if not self.has(name):
                remove_tree(target)
                progress = Download(title, downloads)
                # The program holds the lock too, in case it outlives us.
                held = replace(command, cwd=self.directory, inherit=[lock], stop_signal=SIGKILL)
                self._processes.run(
                    f"fetch-{name}", held, f"fetch {title}", _FETCH_SECONDS, progress.report
                )
                (target / _WHOLE).touch()
                progress.finish()
        return target

    def conda(
        self, package: str, version: str, *, alone: bool = False, anchored: bool = False
    ) -> Path:
        """The prefix of a conda-forge package.

        `alone` leaves out what it depends on. `anchored` is for a package that needs its own
        path written into it, and so must be fetched again if it is moved.
        """
        name = f"{package}-{version}"
        if anchored:
            name += f"-{zlib.crc32(bytes(self.directory)):08x}"
            if len(bytes(self.directory / name)) > _LONGEST_ANCHOR:
                raise HabitusError(
                    f"conda-forge's {package} cannot be installed under a path as long as "
                    f"{self.directory}: install it on this machine, or shorten HABITUS_HOME"
                )
        cache = self.directory / f"{name}.downloads"
        installer = [sys.executable, "-P", str(Path(__file__).with_name("conda.py"))]
        flags = [flag for flag, wanted in (("--alone", alone), ("--anchored", anchored)) if wanted]
        arguments = [str(self.directory / name), str(cache), f"{package} {version}.*", *flags]
        title = f"{package} {version} from conda-forge"
        return self.fetch(name, title, Command(installer + arguments), cache)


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
