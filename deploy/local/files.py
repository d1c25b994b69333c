"""File operations that a `kill -9` cannot leave half done."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import lock_descriptor

from habitus.local.progress import say


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def private_directory(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_private(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", encoding="utf-8", opener=private) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def remove_tree(path: Path) -> None:
    if path.exists():
        shutil.rmtree(path)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A place to build the directory `path`, which appears only once it is whole."""
    draft = path.with_name(f"{path.name}.new")
    remove_tree(draft)
    yield draft
    draft.rename(path)


@contextmanager
def locked(path: Path, waiting: str, pause: Callable[[float], None] = time.sleep) -> Iterator[int]:
    """Hold a lock, which lasts until every process with the yielded descriptor has ended."""
    with open(path, "a", opener=private) as file:
        if not lock_descriptor(file.fileno(), blocking=False):
            say(waiting)
            while not lock_descriptor(file.fileno(), blocking=False):
                pause(0.05)
        yield file.fileno()
