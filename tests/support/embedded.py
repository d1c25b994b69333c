"""habitus's own processes on one SQLite file."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import orjson

from habitus.engine.publishing import Outgoing
from habitus.schemas.settings import Settings
from tests.support.deployment import Deployment
from tests.support.story import Caused, Events


class FileDeployment(Deployment):
    """The file is made by whatever opens it first."""

    def __init__(self, folder, **settings):
        self.folder, self.path = folder, folder / "habitus.db"
        self.processes, self.api_url = [], None
        self.settings = Settings(
            home=folder, database=self.path, **{"clock_enabled": False, **settings}
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.communicate()

    def python(self, program, *arguments, **variables):
        """A user's program in the background, with pipes to talk to it."""
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", program, *map(str, arguments)],
            env=self.environment(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def apply(self, events):
        """Each one's outcome."""
        outgoing = [Outgoing.of(orjson.dumps(event)) for event in events]
        return self.connected(lambda session: session.backend.publisher.apply(outgoing))

    def sql(self, query, *arguments):
        with closing(sqlite3.connect(self.path, 30, isolation_level=None)) as connection:
            return connection.execute(query, arguments).fetchall()

    def stored_bytes(self):
        """By another process: closing the file here would drop this one's locks on it."""
        files = self.folder.glob(f"{self.path.name}*")
        return subprocess.run(["cat", *files], stdout=subprocess.PIPE, check=True).stdout


class Written(Events):
    """A story that is played straight into a file's `Writer`."""

    def __init__(self, writer):
        super().__init__()
        self.writer = writer

    def play(self, event, refusable):
        (applied,) = self.writer.apply([Outgoing.of(orjson.dumps(event))])
        caused = Caused(event, applied.outcome.outputs)
        assert refusable or not caused.of("dead-letter"), caused
        return caused


def printed(process):
    """By a program that ends well, and has nothing to complain of."""
    output, complaints = process.communicate(timeout=120)
    assert (process.returncode, complaints) == (0, "")
    return output
