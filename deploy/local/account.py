"""Postgres refuses to run as root, so root runs it as `nobody`.

`nobody` cannot enter a directory such as /root, whose permissions are not ours to change. So the
ways below are tried in turn, from the one that leaves Postgres the least privilege.
"""

import os
import pwd
import subprocess
import sys
from pathlib import Path

from habitus.schemas.errors import HabitusError

_WAYS = ("plain", "search", "override", "namespace")
_PROBE = 'cd "$1" && "$2" --version'


def hand_over(directory: Path, program: Path) -> list[str]:
    """Give `directory` to whoever will run `program`, and return the command prefix to be them."""
    if os.geteuid() != 0:
        return []
    nobody = _nobody()
    launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("unprivileged.py"))]
    for way in _WAYS:
        prefix = [*launcher, way, *map(str, nobody)]
        # In its own user namespace, root is only called `nobody`, and so are root's files.
        owner = (0, os.getegid()) if way == "namespace" else nobody
        probe = [*prefix, "/bin/sh", "-c", _PROBE, "sh", str(directory), str(program)]
        if _own(directory, *owner) and _succeeds(probe):
            return prefix
    raise HabitusError(
        f"Postgres does not run as root, and no other user can reach {directory} and {program}: "
        "run habitus as an ordinary user, or set HABITUS_HOME to a place that all users may enter"
    )


def _nobody() -> tuple[int, int]:
    try:
        entry = pwd.getpwnam("nobody")
    except KeyError:
        raise HabitusError(
            "Postgres does not run as root, and this machine has no user `nobody`: "
            "run habitus as an ordinary user"
        ) from None
    return entry.pw_uid, entry.pw_gid


def _own(directory: Path, uid: int, gid: int) -> bool:
    try:
        if directory.stat().st_uid != uid:
            # The top comes last, so that work cut short is done again.
            for path in [*directory.rglob("*"), directory]:
                os.chown(path, uid, gid, follow_symlinks=False)
    except OSError:
        return False
    return True


def _succeeds(command: list[str]) -> bool:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return done.returncode == 0
