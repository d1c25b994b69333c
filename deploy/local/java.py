"""Java and Maven, which Kafka needs."""

import hashlib
import os
import ssl
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

from habitus.local.processes import Command
from habitus.local.tools import Tools, first_suitable, on_path

QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")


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
