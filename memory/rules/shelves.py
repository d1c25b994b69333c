"""Rules' keys, filed under the literal text of their step patterns."""

from habitus.memory.rules.triggers.globs import Glob
from habitus.schemas.ids import SEPARATOR


class Shelves:
    """Finding a step's rules costs about the same however many other rules there are.

    The keys under one text are joined into a string, so that a lone key takes no more memory.
    """

    __slots__ = ("_exact", "_prefix_lengths", "_prefixes", "_suffix_lengths", "_suffixes")

    def __init__(self) -> None:
        self._exact: dict[str, str] = {}
        self._prefixes: dict[str, str] = {}
        self._suffixes: dict[str, str] = {}
        self._prefix_lengths: tuple[int, ...] = ()
        self._suffix_lengths: tuple[int, ...] = ()

    def add(self, step: Glob, key: str) -> None:
        shelf, text = self._place(step)
        shelf[text] = shelf[text] + SEPARATOR + key if text in shelf else key
        if shelf is self._prefixes and len(text) not in self._prefix_lengths:
            self._prefix_lengths += (len(text),)
        elif shelf is self._suffixes and len(text) not in self._suffix_lengths:
            self._suffix_lengths += (len(text),)

    def remove(self, step: Glob, key: str) -> None:
        shelf, text = self._place(step)
        others = shelf.pop(text).split(SEPARATOR)
        others.remove(key)
        if others:
            shelf[text] = SEPARATOR.join(others)

    def near(self, text: str) -> list[str]:
        """Those that may fit a step with this name or id. No other can."""
        found = [self._exact.get(text)]
        found += [self._prefixes.get(text[:length]) for length in self._prefix_lengths]
        found += [self._suffixes.get(text[-length:]) for length in self._suffix_lengths]
        return [key for keys in found if keys is not None for key in keys.split(SEPARATOR)]

    def _place(self, step: Glob) -> tuple[dict[str, str], str]:
        if step.is_literal:
            return self._exact, step.prefix
        if len(step.suffix) > len(step.prefix):
            return self._suffixes, step.suffix
        return self._prefixes, step.prefix
