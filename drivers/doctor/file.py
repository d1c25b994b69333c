"""An SQLite file, which is only read."""

import os
import shlex
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psutil

from habitus.schemas.errors import HabitusError
from habitus.schemas.findings import Finding, in_bytes
from habitus.storage.sqlite.file import SqliteFile, migrations

_OVER_A_NETWORK = ("nfs", "cifs", "smb", "9p", "afs", "ceph", "glusterfs", "fuse.sshfs")
_ROOM_BYTES = 100 * 1024 * 1024
_CHECKED_BYTES = 500 * 1024 * 1024  # a few seconds of reading


def examine(path: Path, seconds: float) -> Iterator[Finding]:
    path = path.expanduser().resolve()
    name = shlex.quote(str(path))
    if not path.parent.is_dir():
        make = f"mkdir -p {shlex.quote(str(path.parent))}"
        yield Finding("file", "fault", "Its folder does not exist.", "Make it:", [make])
        return
    size = path.stat().st_size if path.exists() else 0
    if path.exists():
        yield from _contents(path, size, seconds)
    else:
        text = "It does not exist yet."
        yield Finding("file", "note", text, "Create it:", [f"habitus migrate --database {name}"])
    for needed in (path, path.parent):
        if needed.exists() and not os.access(needed, os.W_OK):
            allow = f"chmod u+w {shlex.quote(str(needed))}"
            yield Finding(
                "permissions", "fault", f"{needed} is read-only.", "As its owner:", [allow]
            )
    if path.is_file() and path.stat().st_mode & 0o077:
        text = "Other accounts may open it, and it holds users' data and the hash key."
        cure = "Unless they are meant to:"
        yield Finding("permissions", "warning", text, cure, [f"chmod go= {name}"])
    yield _disk(path, size)


def _contents(path: Path, size: int, seconds: float) -> Iterator[Finding]:
    file, latest = SqliteFile(path, seconds, create=False), len(migrations())
    # With no log beside it nobody has it open, and SQLite would make one even to read.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with (
            file.errors(),
            closing(sqlite3.connect(f"{path.as_uri()}?{mode}", seconds, uri=True)) as connection,
        ):
            version = file.version(connection, latest)
            is_checked = size <= _CHECKED_BYTES
            verdict = connection.execute("PRAGMA quick_check(1)").fetchone() if is_checked else ()
    except HabitusError as error:
        cure = "Name the right file, or put a backup in its place with `habitus restore`."
        yield Finding("file", "fault", f"{error}.", cure)
        return
    text = f"It has {in_bytes(size)}, and is read by SQLite {sqlite3.sqlite_version}."
    yield Finding("file", "ok", text)
    if version < latest:
        yield Finding("migrations", "note", "habitus will bring it up to date when it opens it.")
    if not verdict:
        check = f"sqlite3 {shlex.quote(str(path))} 'PRAGMA quick_check'"
        text = "Could not check so large a file for damage within seconds."
        yield Finding("damage", "unchecked", text, "This does:", [check])
    elif verdict[0] == "ok":
        yield Finding("damage", "ok", "No page is damaged.")
    else:
        cure = "Put a backup in its place with `habitus restore`."
        yield Finding("damage", "fault", "The file is damaged.", cure)


def _disk(path: Path, size: int) -> Finding:
    mounts = [one for one in psutil.disk_partitions(True) if path.is_relative_to(one.mountpoint)]
    kind = max(mounts, key=lambda one: len(one.mountpoint)).fstype if mounts else ""
    if kind.startswith(_OVER_A_NETWORK):
        text = f"It is on {kind}, where SQLite's locks do not hold and the file can be damaged."
        return Finding("disk", "fault", text, "Stop its programs, and move it to a local disk.")
    free = shutil.disk_usage(path.parent).free
    if free < max(size, _ROOM_BYTES):
        text = f"Its disk has {in_bytes(free)} free. An erasure writes the whole file anew."
        return Finding("disk", "warning", text, "Make room.")
    return Finding("disk", "ok", f"Its disk has {in_bytes(free)} free.")
