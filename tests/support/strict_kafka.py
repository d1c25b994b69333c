"""A broker like a company's or a managed host's: ACLs, rules for topics, and automatic creation."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from signal import SIGKILL

from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Processes
from habitus.local.servers import Kafka
from habitus.local.tools import Tools
from tests.support.services import TOOLS

LOGIN = {
    "kafka_security_protocol": "SASL_PLAINTEXT",
    "kafka_sasl_username": "app",
    "kafka_sasl_password": "app-secret",
}
_PLAIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"
_PROPERTIES = f"""
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config={_PLAIN} user_app="app-secret" user_admin="a";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:admin
auto.create.topics.enable=true
message.max.bytes=1048588
"""
ADMIN_PROPERTIES = f"""
security.protocol=SASL_PLAINTEXT
sasl.mechanism=PLAIN
sasl.jaas.config={_PLAIN} username="admin" password="a";
"""
_POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;

public class Capped implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        Map<String, String> configs = topic.configs();
        boolean isLarge = Long.parseLong(configs.getOrDefault("max.message.bytes", "0")) > 8 << 20;
        if (topic.topic().startsWith("capped.") && (isLarge || configs.containsKey("segment.ms")))
            throw new PolicyViolationException("Not on this plan.");
    }
    public void configure(Map<String, ?> configs) {}
    public void close() {}
}
"""


@contextmanager
def strict_kafka(folder):
    """Gives each listener's address by its protocol. On PLAINTEXT all is allowed, but a topic
    named `capped.*` may have no `segment.ms`, and records of at most 8 MiB."""
    processes, ports = Processes(folder), Ports()
    tools = Tools(TOOLS, processes)
    at = {n: f"{LOOPBACK}:{ports.choose()}" for n in ("CONTROLLER", "PLAINTEXT", "SASL_PLAINTEXT")}

    class Strict(Kafka):
        def _configure(self, port):
            super()._configure(port)
            listeners = ",".join(f"{name}://{address}" for name, address in at.items())
            own = f"listeners={listeners}\ncontroller.quorum.voters=1@{at['CONTROLLER']}"
            with (self.data / "server.properties").open("a") as properties:
                properties.write(own + _PROPERTIES)

    kafka = Strict(folder, tools, processes)
    command = kafka.prepare(0)
    java, *options, jars, main, properties = command.arguments
    with (kafka.data / properties).open("a") as file:  # only now: formatting would look for it
        file.write("create.topic.policy.class.name=Capped\n")
    (folder / "Capped.java").write_text(_POLICY)
    compiler = [java, "-XX:TieredStopAtLevel=1", "-m", "jdk.compiler/com.sun.tools.javac.Main"]
    subprocess.run(
        [*compiler, "-proc:none", "-cp", _clients_jar(jars), folder / "Capped.java"], check=True
    )
    arguments = [java, *options, f"{jars}:{folder}", main, properties]
    try:
        command = replace(command, arguments=arguments, stop_signal=SIGKILL)
        processes.start("kafka", command, None, kafka.is_ready)
        yield at
    finally:
        processes.stop("kafka")


def _clients_jar(jars):
    return next(Path(jars).parent.glob("kafka-clients-*.jar"))
