"""Apache Kafka, as one KRaft node run from the jars that Maven resolves."""

import base64
import os
import signal
import sys
import uuid
from pathlib import Path

from habitus.cli.stack.files import private_directory, staged, write_private
from habitus.cli.stack.logs import Log
from habitus.cli.stack.ports import LOOPBACK, Ports
from habitus.cli.stack.processes import Command
from habitus.cli.stack.server import Server
from habitus.cli.stack.tools import first_suitable, on_path

VERSION = "4.1.2"
_HERE = Path(__file__).parent
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
_OPTIONS = (
    *_QUICK_START,
    "-Xms128m",
    "-Xmx512m",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.configurationFile=log4j2.properties",
)


class Kafka(Server):
    name = "kafka"
    usual_port = 9092

    def address(self, port: int) -> str:
        return f"{LOOPBACK}:{port}"

    def prepare(self, port: int) -> Command:
        java = self._java()
        launch = [str(java), *_OPTIONS, "-cp", f"{self._jars(java)}/*"]
        self._configure(port)
        if not (self.data / "log").exists():
            self._format(launch)
        return Command([*launch, "kafka.Kafka", "server.properties"], self.data, _environment())

    def is_ready(self, pid: int, log: Log) -> bool:
        return "Kafka Server started" in log.text()

    def _configure(self, port: int) -> None:
        controller = self.address(Ports().choose())
        properties = (_HERE / "kafka.properties").read_text() + (
            f"\nlisteners=PLAINTEXT://{self.address(port)},CONTROLLER://{controller}"
            f"\ncontroller.quorum.voters=1@{controller}\n"
        )
        private_directory(self.data)
        write_private(self.data / "server.properties", properties)
        write_private(self.data / "log4j2.properties", (_HERE / "log4j2.properties").read_text())

    def _format(self, launch: list[str]) -> None:
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        properties = self.data / "format.properties"
        with staged(self.data / "log") as draft:
            usual = (self.data / "server.properties").read_text()
            write_private(properties, f"{usual}log.dirs={draft.name}\n")
            arguments = [*launch, *tool, f"--config={properties.name}"]
            command = Command(arguments, self.data, _environment(), stop_signal=signal.SIGKILL)
            self.processes.run("kafka-format", command, "create Kafka's data directory")
        properties.unlink()

    def _java(self) -> Path:
        homes = [Path(home)] if (home := os.environ.get("JAVA_HOME")) else []
        candidates = [*(home.absolute() / "bin" / "java" for home in homes), *on_path("java")]
        found = first_suitable(candidates, lambda version: version >= (17,))
        return found or self.tools.conda("openjdk", "21") / "lib" / "jvm" / "bin" / "java"

    def _jars(self, java: Path) -> Path:
        name = f"kafka-{VERSION}"
        jars = self.tools.directory / name
        if self.tools.has(name):
            return jars
        environment = _maven_environment(java)
        maven = first_suitable(on_path("mvn"), lambda version: version >= (3, 6, 3), environment)
        arguments = [
            str(maven or self.tools.conda("maven", "3", alone=True) / "bin" / "mvn"),
            "--batch-mode",
            "--strict-checksums",
            "--update-snapshots",  # Or Maven remembers a failed download for a day.
            f"--file={_HERE / 'pom.xml'}",
            f"-Dmaven.repo.local={self.tools.directory / 'maven-repository'}",
            f"-Dkafka.version={VERSION}",
            f"-Dlibs={jars}",
        ]
        return self.tools.fetch(name, f"Kafka {VERSION} with Maven", arguments, environment)


def _environment() -> dict[str, str]:
    # In the C locale, Java cannot open a path that is not ASCII.
    return {**os.environ, "LC_ALL": "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"}


def _maven_environment(java: Path) -> dict[str, str]:
    environment = _environment()
    environment.pop("JAVA_HOME", None)
    environment["PATH"] = os.pathsep.join([str(java.parent), environment.get("PATH", os.defpath)])
    environment["MAVEN_OPTS"] = " ".join([*_QUICK_START, environment.get("MAVEN_OPTS", "")])
    return environment
