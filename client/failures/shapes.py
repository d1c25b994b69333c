"""Reading a library's exception without importing the library."""

import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import FrameType
from typing import Any

_FORKS = {"httpx2": "httpx", "httpcore2": "httpcore", "aiobotocore": "botocore"}


def at(value: Any, path: str) -> Any:
    """Follow attributes and keys. What is missing, or raises, is None."""
    try:
        for name in path.split("."):
            value = value[name] if isinstance(value, dict) else getattr(value, name, None)
            if value is None:
                break
    except Exception:
        return None
    return value


def package(module: object) -> str:
    name = str(module).partition(".")[0]
    return _FORKS.get(name, name)


def kinds(error: BaseException) -> frozenset[str]:
    """Its class and the bases of that, each as `package.Class`."""
    return _names(type(error).__mro__)


@lru_cache(256)
def _names(classes: tuple[type, ...]) -> frozenset[str]:
    return frozenset(f"{package(kind.__module__)}.{kind.__name__}" for kind in classes)


def frames(error: BaseException) -> Iterator[tuple[str, FrameType]]:
    """From the frame that caught it to the one that raised it, each as `package.function`."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        yield f"{package(frame.f_globals.get('__name__'))}.{frame.f_code.co_name}", frame


def header(error: BaseException, name: str) -> Any:
    """A header of the response."""
    for path in ("response.headers", "headers", "response.ResponseMetadata.HTTPHeaders"):
        with suppress(Exception):
            return {key.lower(): value for key, value in at(error, path).items()}.get(name)
    return None


def text(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception:
        return None
