"""A broker of a test's own, with TLS, SASL, OAuth and client certificates."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace
from signal import SIGKILL

from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Processes
from habitus.local.servers import Kafka
from habitus.local.tools import Tools
from tests.support.services import TOOLS

USER, PASSWORD, KEY_PASSWORD = "habitus", "kafka-secret", "key-secret"
SESSION_SECONDS = 2  # on the listener OAUTH
_PROPERTIES = """
listeners={listeners}
controller.quorum.voters=1@{controller}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\
  SASL_SSL:SASL_SSL,OAUTH:SASL_SSL
inter.broker.listener.name=PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location={folder}/broker.both
ssl.truststore.type=PEM
ssl.truststore.location={folder}/ca.pem
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required {user};
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER,PLAIN
listener.name.oauth.plain.sasl.jaas.config={login}.plain.PlainLoginModule required {user};
listener.name.oauth.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule \\
  required unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";
listener.name.oauth.oauthbearer.connections.max.reauth.ms={session_ms}
listener.name.oauth.plain.connections.max.reauth.ms={session_ms}
"""


@contextmanager
def secure_kafka(folder):
    """Gives each listener's address by its name. The PEM files are in `folder`."""
    _make_certificates(folder)
    processes, ports = Processes(folder), Ports()
    names = ("CONTROLLER", "PLAINTEXT", "SSL", "SASL_SSL", "OAUTH")
    addresses = {name: f"{LOOPBACK}:{ports.choose()}" for name in names}

    class Secure(Kafka):
        def _configure(self, port):
            super()._configure(port)
            with (self.data / "server.properties").open("a") as properties:
                properties.write(
                    _PROPERTIES.format(
                        listeners=",".join(f"{name}://{at}" for name, at in addresses.items()),
                        controller=addresses["CONTROLLER"],
                        folder=folder,
                        session_ms=SESSION_SECONDS * 1000,
                        login="org.apache.kafka.common.security",
                        user=f'user_{USER}="{PASSWORD}"',
                    )
                )

    class WithUser:
        """SCRAM's credentials are in the cluster's metadata, so they go in as it is formatted."""

        def run(self, name, command, doing):
            user = f"--add-scram=SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
            processes.run(name, replace(command, arguments=[*command.arguments, user]), doing)

    kafka = Secure(folder, Tools(TOOLS, processes), WithUser())
    try:
        command = replace(kafka.prepare(0), stop_signal=SIGKILL)
        processes.start("kafka", command, None, kafka.is_ready)
        yield addresses
    finally:
        processes.stop("kafka")


def _make_certificates(folder):
    def make(name, *options, locked=False):
        key = ["-passout", f"pass:{KEY_PASSWORD}"] if locked else ["-nodes"]
        request = f"openssl req -x509 -newkey rsa:2048 -days 2 -subj /CN={name}"
        files = f"-keyout {name}.key -out {name}.pem"
        arguments = [*request.split(), *files.split(), *key, *options]
        subprocess.run(arguments, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("ca", "-addext", "keyUsage=keyCertSign")
    make("stranger")
    make("broker", *signed, "-addext", f"subjectAltName=IP:{LOOPBACK}")
    make("client", *signed, locked=True)
    both = (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    (folder / "broker.both").write_text(both)
