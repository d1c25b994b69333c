"""A Postgres primary and its streaming replica behind PgBouncer, and the faults that they meet.

    pooled_url  -> front -> PgBouncer in transaction mode -+
    session_url ----------> PgBouncer in session mode -----+-> address -> primary -> replica
    direct_url  -------------------------------------------+

`Deployment(replace(services, postgres_url=pair.pooled_url), folder)` runs habitus on it.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import asyncpg
import psutil

from habitus.local.account import hand_over
from habitus.local.files import private_directory
from habitus.local.ports import LOOPBACK, Ports
from habitus.local.processes import Command, Processes
from habitus.local.servers import Postgres
from habitus.local.tools import Tools, on_path
from habitus.storage.postgres.connection import Database
from tests.support.deployment import eventually, run
from tests.support.services import TOOLS
from tests.support.wire import Wire

_SETTINGS = {
    "shared_buffers": "128MB",
    "max_connections": 200,
    "fsync": "off",  # processes are killed here, never the machine
    "wal_keep_size": "2GB",
    "wal_retrieve_retry_interval": "100ms",
}
# Unpacked, since installing it starts a server.
_FETCH_PGBOUNCER = """mkdir pgbouncer && cd pgbouncer
    libraries=$(apt-cache depends pgbouncer | grep -Eo 'lib(c-?ares|event)[-.a-z0-9]*')
    apt-get download pgbouncer $libraries
    for package in ./*.deb; do dpkg --extract "$package" . && rm "$package"; done
    printf '%s\\n' '#!/bin/sh' 'here=$(dirname "$0")' \\
        'export LD_LIBRARY_PATH=$(echo "$here"/usr/lib/*-linux-*)' \\
        'exec "$here/usr/sbin/pgbouncer" "$@"' > pgbouncer
    chmod +x pgbouncer"""


@contextmanager
def postgres_pair(**pooler):
    """Keywords are PgBouncer's settings."""
    with tempfile.TemporaryDirectory(prefix="habitus-pair-") as directory:
        pair = Pair(Path(directory), pooler)
        try:
            pair.set_up()
            yield pair
        finally:
            pair.close()


@asynccontextmanager
async def pool_at(url):
    database = Database(url)
    try:
        yield database
    finally:
        await database.close()


class Program:
    def __init__(self, name, processes, port):
        self.name, self.port, self._processes = name, port, processes

    @property
    def running(self):
        return self._processes.running(self.name) is not None

    @property
    def log(self):
        return self._processes.logs / f"{self.name}.log"

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def stop(self):
        self._processes.stop(self.name)

    def kill(self):
        self.freeze()  # so that none of its processes sees another die, and says goodbye
        self._signal(signal.SIGKILL)
        self._processes.stop(self.name)

    def _signal(self, number):
        if (record := self._processes.record(self.name)) and record.alive():
            first = psutil.Process(record.pid)
            children = first.children()
            first.send_signal(number)
            with suppress(psutil.NoSuchProcess):
                children += first.children()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(number)


class Node(Program):
    """One Postgres server. `url` reaches it with nothing between."""

    def __init__(self, name, home, tools, processes, port):
        super().__init__(name, processes, port)
        self._server = Postgres(home / name, tools, processes)
        self._program = self._server._program()

    @property
    def url(self):
        return self._server.address(self.port)

    def start(self):
        self._server.clean_up()
        usual = self._server.prepare(self.port)
        flags = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        command = replace(usual, arguments=[*usual.arguments, *flags])
        self._processes.start(
            self.name, command, self.port, lambda _, log: "is ready to accept" in log.text()
        )

    def value(self, query, *arguments):
        async def ask():
            connection = await asyncpg.connect(self.url)
            try:
                return await connection.fetchval(query, *arguments)
            finally:
                await connection.close()

        return run(ask())

    def offer_tls(self):
        """Returns the file of its certificate, which is its own authority."""
        cluster = self._server.data / "cluster"
        key, certificate = cluster / "server.key", cluster / "server.crt"
        name = "-subj", "/CN=postgres", "-addext", f"subjectAltName=IP:{LOOPBACK}"
        making = "openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", *name
        subprocess.run(
            [*making, "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        for file in (key, certificate):
            os.chown(file, cluster.stat().st_uid, -1)
        self.value("ALTER SYSTEM SET ssl = on")
        self.value("SELECT pg_reload_conf()")
        eventually(lambda: self.value("SHOW ssl") == "on")
        return certificate

    def copy(self, primary, through):
        """Become a standby of `primary`, which it follows by way of the port `through`."""
        data = private_directory(self._server.data)
        shutil.copy(primary._server.data / "password", data)
        copying = self._program.with_name("pg_basebackup"), "--checkpoint=fast", "--no-sync"
        subprocess.run([*copying, "-d", primary.url, "-D", data / "cluster"], check=True)
        (data / "cluster/standby.signal").touch()
        source = primary._server.address(through)
        (data / "cluster/postgresql.auto.conf").write_text(f"primary_conninfo = '{source}'\n")

    def remove(self):
        self.kill()
        self._server.clean_up()
        shutil.rmtree(self._server.data / "cluster", ignore_errors=True)


class Pooler(Program):
    """One PgBouncer, for every database. Its console is the database `pgbouncer`."""

    def __init__(self, mode, home, tools, processes, port):
        super().__init__(f"pgbouncer-{mode}", processes, port)
        self._mode, self._folder, self._tools = mode, home / self.name, tools

    def configure(self, address, password, more):
        settings = {
            "listen_addr": LOOPBACK,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users",
            "admin_users": "habitus",
            "pool_mode": self._mode,
            "max_client_conn": 500,
            "default_pool_size": 20 if self._mode == "transaction" else 60,
            "server_login_retry": 1,  # by default it refuses all for 15 s after one failed login
            **more,
        }
        lines = [f"{name} = {value}" for name, value in settings.items()]
        head = ["[databases]", f"* = host={LOOPBACK} port={address}", "[pgbouncer]"]
        (private_directory(self._folder) / "pgbouncer.ini").write_text("\n".join(head + lines))
        (self._folder / "users").write_text(f'"habitus" "{password}"\n')

    def start(self):
        program = self._find()
        arguments = [*hand_over(self._folder, program), program, "pgbouncer.ini"]
        command = Command(arguments, self._folder, {"PATH": os.defpath})
        self._processes.start(
            self.name, command, self.port, lambda _, log: "process up" in log.text()
        )

    def _find(self):
        if found := on_path("pgbouncer"):
            return found[0]
        command, target = Command(["sh", "-ec", _FETCH_PGBOUNCER]), TOOLS / "pgbouncer"
        return self._tools.fetch(target.name, "PgBouncer with apt", command, target) / "pgbouncer"


class Pair:
    """`primary`, `replica`, `pooler` and `session_pooler` each freeze, thaw, kill and start.

    `front.silence()` silences what is open between habitus and the pooler, and
    `address.silence()` what is open to Postgres: the pooler's connections, and the direct ones.
    """

    def __init__(self, home, pooler_settings):
        self._processes, self._ports, self._numbers = Processes(home), Ports(), count(1)
        self._making = home, Tools(TOOLS, self._processes), self._processes
        self._pooler_settings, self._nodes = pooler_settings, []
        self.primary, self.replica = self._new_node(), None
        self.pooler = Pooler("transaction", *self._making, self._ports.choose())
        self.session_pooler = Pooler("session", *self._making, self._ports.choose())
        self.front, self.address = Wire(self.pooler.port), Wire(self.primary.port)
        self._replication = Wire(self.primary.port)

    def set_up(self):
        self.primary.start()
        self._password = (self.primary._server.data / "password").read_text()
        self.pooled_url, self.direct_url = self.url(self.front.port), self.url(self.address.port)
        self.session_url = self.url(self.session_pooler.port)
        for pooler in (self.pooler, self.session_pooler):
            pooler.configure(self.address.port, self._password, self._pooler_settings)
            pooler.start()
        self.build_replica()

    def url(self, port, database="habitus"):
        return f"postgresql://habitus:{self._password}@{LOOPBACK}:{port}/{database}"

    def catch_up(self):
        """Return once the replica has all that is committed now."""
        written = self.primary.value("SELECT pg_current_wal_flush_lsn()")
        eventually(lambda: self.replica.value("SELECT pg_last_wal_replay_lsn() >= $1", written))

    def hold_replication(self):
        """The replica has all that is committed so far, and gets nothing later."""
        self.catch_up()
        self._replication.deaf = True
        self._replication.silence()

    def resume_replication(self):
        self._replication.deaf = False
        self._replication.cut()

    def fail_over(self, rebuild=True, kill=True):
        """Kill the primary, promote the replica and point the address at it.

        With `kill=False` a frozen primary stays so, and its connections stay open. Without
        `rebuild`, call `build_replica` before the next time.
        """
        if kill:
            self.primary.kill()
        assert self.replica.value("SELECT pg_promote()")
        self.primary, self.replica = self.replica, None
        self.point_at_primary()
        if rebuild:
            self.build_replica()

    def build_replica(self):
        for node in self._nodes:
            if node is not self.primary and not node.running:
                node.remove()
        self._replication.target = self.primary.port
        self.resume_replication()
        self.replica = self._new_node()
        self.replica.copy(self.primary, self._replication.port)
        self.replica.start()

    def point_at_standby(self):
        """What is open is cut, so that everybody connects to the standby."""
        self.address.target = self.replica.port
        self.address.cut()

    def point_at_primary(self):
        """What is open to the standby stays open."""
        self.address.target = self.primary.port

    def close(self):
        for wire in (self.front, self.address, self._replication):
            wire.close()
        for pooler in (self.pooler, self.session_pooler):
            pooler.kill()
        for node in self._nodes:
            node.remove()

    def _new_node(self):
        name = f"postgres-{next(self._numbers)}"
        self._nodes.append(Node(name, *self._making, self._ports.choose()))
        return self._nodes[-1]
