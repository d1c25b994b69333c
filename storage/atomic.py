"""Writing a file so that it appears whole, and for its owner alone, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from habitus.schemas.errors import HabitusError


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Gives an empty file beside `path`, which the caller fills and syncs."""
    try:
        handle, name = tempfile.mkstemp(".part", f".{path.name}.", path.parent)
    except OSError as error:
        raise HabitusError(f"cannot write in {path.parent}: {error.strerror}") from None
    os.close(handle)
    try:
        yield Path(name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
