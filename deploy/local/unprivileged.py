"""Run a program as somebody other than root. A program itself, using the standard library alone.

Usage: unprivileged.py WAY UID GID PROGRAM [ARGUMENT...]
"""

import ctypes
import os
import sys
from pathlib import Path

_PR_SET_SECUREBITS = 28
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_SECBIT_NO_SETUID_FIXUP = 1 << 2
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE = 1
_CAP_DAC_READ_SEARCH = 2
_CLONE_NEWUSER = 0x10000000


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _prctl(option: int, first: int, second: int = 0) -> None:
    _call("prctl", option, *(ctypes.c_ulong(value) for value in (first, second, 0, 0)))


def _plain(uid: int, gid: int) -> None:
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)


def _keeping(capability: int, uid: int, gid: int) -> None:
    # This bit keeps capabilities across setuid, and makes access(2), which Postgres uses,
    # honour them.
    _prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
    _plain(uid, gid)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    effective = permitted = inheritable = 1 << capability
    _call("capset", header, (ctypes.c_uint32 * 6)(effective, permitted, inheritable))
    _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def _namespace(uid: int, gid: int) -> None:
    outer_uid, outer_gid = os.geteuid(), os.getegid()
    _call("unshare", _CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {outer_uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {outer_gid} 1")


def main(way: str, uid: str, gid: str, *command: str) -> None:
    ids = int(uid), int(gid)
    match way:
        case "plain":
            _plain(*ids)
        case "search":
            _keeping(_CAP_DAC_READ_SEARCH, *ids)
        case "override":
            _keeping(_CAP_DAC_OVERRIDE, *ids)
        case "namespace":
            _namespace(*ids)
        case _:
            sys.exit(f"unknown way: {way}")
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
