"""Apache Kafka, as one KRaft node run from the jars that Maven resolves."""

import base64
import signal
import uuid
from pathlib import Path

from habitus.local.files import private_directory, staged, write_private
from habitus.local.java import QUICK_START, find_java, java_environment, maven
from habitus.local.logs import Log
from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Command
from habitus.local.server import Server

VERSION = "4.1.2"
_HERE = Path(__file__).parent
_OPTIONS = (
    *QUICK_START,
    "-XX:+UseSerialGC",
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
        java = find_java(self.tools)
        launch = [str(java), *_OPTIONS, "-cp", f"{self._jars(java)}/*"]
        self._configure(port)
        if not (self.data / "log").exists():
            self._format(launch)
        return Command([*launch, "kafka.Kafka", "server.properties"], self.data, java_environment())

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
            command = Command(arguments, self.data, java_environment(), stop_signal=signal.SIGKILL)
            self.processes.run("kafka-format", command, "create Kafka's data directory")
        properties.unlink()

    def _jars(self, java: Path) -> Path:
        name = f"kafka-{VERSION}"
        jars = self.tools.directory / name
        if self.tools.has(name):
            return jars
        repository = self.tools.directory / "maven-repository"
        project = f"--file={_HERE / 'pom.xml'}", f"-Dkafka.version={VERSION}", f"-Dlibs={jars}"
        command = maven(self.tools, java, repository, *project)
        return self.tools.fetch(name, f"Kafka {VERSION} with Maven", command, repository)
