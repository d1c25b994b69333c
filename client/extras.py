"""Saying which extra to install for a library that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of a part that the extra brings the libraries for."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name is None or error.name.partition(".")[0] == "habitus":
            raise
        advice = f"install the extra `{extra}`, as in `habitus-client[{extra}]`"
        raise ModuleNotFoundError(f"{error}: {advice}", name=error.name) from error
