"""The programs that the stack runs: the machine's if they are new enough, else our own."""

import hashlib
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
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

QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")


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


def find_java(tools: Tools) -> Path:
    homes = [Path(home).absolute()] if (home := os.environ.get("JAVA_HOME")) else []
    candidates = [*(home / "bin" / "java" for home in homes), *on_path("java")]
    found = first_suitable(candidates, lambda version: version >= (17,))
    return found or tools.conda("openjdk", "21") / "lib" / "jvm" / "bin" / "java"


def java_environment() -> dict[str, str]:
    # In the C locale, Java cannot open a path that is not ASCII.
    return {**os.environ, "LC_ALL": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"}


def maven(tools: Tools, java: Path, repository: Path, *arguments: str) -> Command:
    """Maven on `java`, to be run in the directory of the tools."""
    environment = java_environment()
    environment.pop("JAVA_HOME", None)
    environment["PATH"] = os.pathsep.join([str(java.parent), environment.get("PATH", os.defpath)])
    trust = _machine_trust(tools) if java.is_relative_to(tools.directory) else []
    environment["MAVEN_OPTS"] = " ".join([*QUICK_START, *trust, os.environ.get("MAVEN_OPTS", "")])
    found = first_suitable(on_path("mvn"), lambda version: version >= (3, 6, 3), environment)
    program = found or tools.conda("maven", "3", alone=True) / "bin" / "mvn"
    options = [
        "--batch-mode",
        "--strict-checksums",
        "--update-snapshots",  # Or Maven remembers a failed download for a day.
        f"-Dmaven.repo.local={repository}",
    ]
    return Command([program, *options, *arguments], environment=environment)


def _machine_trust(tools: Tools) -> list[str]:
    """A fetched Java knows only the public authorities, and not that of a company's proxy."""
    certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
    if not certificates:
        return []
    store = tools.directory / "authorities.jks"
    store.write_bytes(key_store(certificates))
    # A relative path, because Maven splits its options at spaces.
    return [f"-Djavax.net.ssl.trustStore={store.name}"]


def key_store(certificates: Sequence[bytes]) -> bytes:
    """DER certificates as a JKS file, with Java's usual password. `keytool` takes one a run."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    magic, version, trusted_certificate, timestamp = 0xFEEDFEED, 2, 2, 0
    body = struct.pack(">III", magic, version, len(certificates))
    for number, der in enumerate(certificates):
        body += struct.pack(">I", trusted_certificate) + text(f"authority-{number}")
        body += struct.pack(">Q", timestamp) + text("X.509") + struct.pack(">I", len(der)) + der
    salt = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # Fixed by the format.
    return body + hashlib.sha1(salt + body, usedforsecurity=False).digest()
