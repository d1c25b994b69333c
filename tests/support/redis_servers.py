"""Redis as production runs it: with snapshots, behind Sentinel, or as a Cluster."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Command, Processes, wait_until
from habitus.local.servers import Redis
from habitus.local.tools import Tools
from tests.support.services import TOOLS

SERVICE = "habitus"  # the name under which the sentinels know the primary
_SLOTS = 16384
_ports = Ports()


class RedisServer:
    """Runs within `with`. It writes a snapshot only on `save`, and starts from the last one.

    `options` are lines of redis.conf. `tls` is a folder that `make_certificate` has filled.
    """

    ready_line, flags = "Ready to accept connections", ()

    def __init__(self, folder, *options, password=None, tls=None):
        self.port, self.password, self.tls = _ports.choose(), password, tls
        self.folder = Path(folder) / f"redis-{self.port}"
        self._processes = Processes(self.folder)
        self.folder.mkdir(parents=True)
        lines = [f"bind {LOOPBACK}", *self._listening(), *self._usual(), *options]
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")
        secure = {"ssl": True, "ssl_ca_certs": str(tls / "redis.pem")} if tls else {}
        self.client = redis.Redis(
            LOOPBACK,
            self.port,
            password=password,
            socket_timeout=10,
            retry=Retry(NoBackoff(), 1),
            **secure,
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.client.close()
        self.kill()

    @property
    def url(self):
        return _url(self, "", f"{LOOPBACK}:{self.port}/0")

    def start(self):
        program = Redis(self.folder, Tools(TOOLS, self._processes), self._processes)._program()
        command = Command(
            [program, "redis.conf", *self.flags], self.folder, stop_signal=signal.SIGKILL
        )
        self._processes.start("redis", command, self.port, lambda _, log: self._is_ready(log))

    def kill(self):
        """As `kill -9`: whatever came after the last `save` is lost."""
        self._processes.stop("redis")

    def go_back(self):
        """To the last snapshot."""
        self.kill()
        self.start()

    def save(self):
        self.client.save()

    def flush(self):
        self.client.flushall()

    def freeze(self):
        """Its connections stay open, and new ones are taken, but nothing is answered."""
        os.kill(self._processes.record("redis").pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self._processes.record("redis").pid, signal.SIGCONT)

    def _is_ready(self, log):
        return self.ready_line in log.text()

    def _listening(self):
        lines = [f"requirepass {self.password}"] if self.password else []
        if not self.tls:
            return [*lines, f"port {self.port}"]
        return [
            *lines,
            "port 0",
            f"tls-port {self.port}",
            f'tls-cert-file "{self.tls / "redis.pem"}"',
            f'tls-key-file "{self.tls / "redis.key"}"',
            f'tls-ca-cert-file "{self.tls / "redis.pem"}"',
            "tls-auth-clients no",
            "tls-replication yes",
        ]

    def _usual(self):
        login = [f"masterauth {self.password}"] if self.password else []
        return ['save ""', "appendonly no", "repl-diskless-sync-delay 0", *login]


class Sentinel(RedisServer):
    ready_line, flags = "+monitor", ("--sentinel",)

    def _usual(self):
        return []


@dataclass
class Watched:
    """A primary, its replica and their sentinel. A failover swaps the first two."""

    primary: RedisServer
    replica: RedisServer
    sentinel: Sentinel

    @property
    def url(self):
        own = self.sentinel.password
        place = f"{LOOPBACK}:{self.sentinel.port}/{SERVICE}/0"
        return _url(self.primary, "+sentinel", place, *([f"sentinel_password={own}"] * bool(own)))

    def catch_up(self):
        """Returns once the replica has all that the primary has now."""
        offset = self.primary.client.info("replication")["master_repl_offset"]

        def has_all():
            state = self.replica.client.info("replication")
            return state.get("master_link_status") == "up" and state["master_repl_offset"] >= offset

        assert wait_until(has_all, 30), "the replica does not catch up"

    def lag(self):
        """From now on the replica gets nothing: it can no longer log in to the primary."""
        self.catch_up()
        self.replica.client.config_set("masterauth", "no longer right")
        self.primary.client.client_kill_filter(_type="replica")

    def fail_over(self, strike=RedisServer.kill):
        """Strike the primary, and return once the sentinel names the replica in its place."""
        strike(self.primary)

        def is_named():
            return self.sentinel.client.sentinel_master(SERVICE)["port"] == self.replica.port

        assert wait_until(is_named, 60), "the sentinel does not fail over"
        self.primary, self.replica = self.replica, self.primary
        self.primary.client.config_set("masterauth", self.primary.password or "")


@contextmanager
def redis_sentinel(folder, password="redis-secret", sentinel_password=None, tls=None):
    with ExitStack() as running:
        primary = running.enter_context(RedisServer(folder, password=password, tls=tls))
        follow = f"replicaof {LOOPBACK} {primary.port}"
        replica = running.enter_context(RedisServer(folder, follow, password=password, tls=tls))
        watch = [
            f"sentinel monitor {SERVICE} {LOOPBACK} {primary.port} 1",
            f"sentinel down-after-milliseconds {SERVICE} 1000",
            f"sentinel failover-timeout {SERVICE} 3000",
            *([f"sentinel auth-pass {SERVICE} {password}"] if password else []),
        ]
        watched = Watched(
            primary, replica, Sentinel(folder, *watch, password=sentinel_password, tls=tls)
        )
        watched.catch_up()  # or the sentinel would learn of the replica only 10 s later
        running.enter_context(watched.sentinel)

        def knows_replica():
            known = watched.sentinel.client.sentinel_slaves(SERVICE)
            return any(one.get("master-link-status") == "ok" for one in known)

        assert wait_until(knows_replica, 30), "the sentinel does not find the replica"
        yield watched


@contextmanager
def redis_cluster(folder, nodes=3):
    """Gives the nodes, which share the slots evenly."""
    with ExitStack() as running:
        buses = [_ports.choose() for _ in range(nodes)]
        servers = [
            running.enter_context(RedisServer(folder, "cluster-enabled yes", f"cluster-port {bus}"))
            for bus in buses
        ]
        for n, server in enumerate(servers):
            slots = n * _SLOTS // nodes, (n + 1) * _SLOTS // nodes - 1
            server.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            if n:
                server.client.execute_command(
                    "CLUSTER", "MEET", LOOPBACK, servers[0].port, buses[0]
                )

        def is_whole():
            return all(one.client.cluster("INFO")["cluster_state"] == "ok" for one in servers)

        assert wait_until(is_whole, 30), "the cluster does not form"
        yield servers


def make_certificate(folder):
    """`redis.pem`, which is its own authority, and `redis.key`. Returns the folder."""
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        f"-subj /CN=redis -addext subjectAltName=IP:{LOOPBACK} -keyout redis.key -out redis.pem"
    )
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    return Path(folder)


def _url(server, kind, place, *options):
    login = f":{server.password}@" if server.password else ""
    query = "&".join([*options, *([f"ssl_ca_certs={server.tls}/redis.pem"] if server.tls else [])])
    scheme = "rediss" if server.tls else "redis"
    return f"{scheme}{kind}://{login}{place}{'?' * bool(query)}{query}"
