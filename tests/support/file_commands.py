"""An SQLite file that commands are run on, as `tests.support.maintenance` runs them on a stack."""

import os
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import orjson

from habitus.drivers.embedded.writer import Writer
from habitus.engine.publishing import Outgoing
from habitus.schemas.settings import Settings
from habitus.storage.sqlite.file import SqliteFile
from tests.support.maintenance import habitus
from tests.support.scenes import Cast


def busy_day(count, users=("ada", "ben", "cleo", "dora", "emil")):
    """Every kind of scene, many of them left half played. It ends about now."""
    cast, start = Cast(list(users), random.Random(3)), datetime.now(UTC) - timedelta(seconds=count)
    return [
        cast.next_event() | {"time": (start + timedelta(seconds=n)).isoformat()}
        for n in range(count)
    ]


class File:
    """`send` stands for a program that has the file open all the while."""

    def __init__(self, path, **settings):
        self.path, self.folder = path, path.parent
        self._file = SqliteFile(path)
        self.writer = Writer(self._file, Settings(**{"clock_enabled": False, **settings}))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._file.close()

    def environment(self, **more):
        others = {k: v for k, v in os.environ.items() if not k.startswith("HABITUS_")}
        return others | {"HABITUS_HOME": str(self.folder), "HABITUS_CLOCK_ENABLED": "false"} | more

    def run(self, *arguments, **options):
        return habitus(self, *arguments, "--database", self.path, **options)

    def send(self, *events):
        applied = self.writer.apply([Outgoing.of(orjson.dumps(event)) for event in events])
        return [output for one in applied for output in one.outcome.outputs]

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(query, values).fetchall()

    def state(self):
        return self.sql("SELECT * FROM state ORDER BY 1, 2, 3, 4, 5")

    def holds(self, text):
        """Anywhere in its bytes. Opening the file here would drop this process's locks on it."""
        self._file.close()
        parts = self.folder.glob(f"{self.path.name}*")
        return any(text.encode() in part.read_bytes() for part in parts)
