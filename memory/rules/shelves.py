"""Rules' keys, filed under the literal text of their step patterns."""

from habitus.memory.rules.triggers.globs import Glob


class Shelves:
    """Finding a step's rules costs about the same however many other rules there are."""

    __slots__ = ("_exact", "_prefix_lengths", "_prefixes", "_suffix_lengths", "_suffixes")

    def __init__(self) -> None:
        self._exact: dict[str, tuple[str, ...]] = {}
        self._prefixes: dict[str, tuple[str, ...]] = {}
        self._suffixes: dict[str, tuple[str, ...]] = {}
        self._prefix_lengths: tuple[int, ...] = ()
        self._suffix_lengths: tuple[int, ...] = ()

    def add(self, step: Glob, key: str) -> None:
        shelf, text = self._place(step)
        shelf[text] = (*shelf.get(text, ()), key)
        if shelf is self._prefixes and len(text) not in self._prefix_lengths:
            self._prefix_lengths += (len(text),)
        elif shelf is self._suffixes and len(text) not in self._suffix_lengths:
            self._suffix_lengths += (len(text),)

    def remove(self, step: Glob, key: str) -> None:
        shelf, text = self._place(step)
        if others := tuple(other for other in shelf.pop(text) if other != key):
            shelf[text] = others

    def near(self, text: str) -> list[str]:
        """Those that may fit a step with this name or id. No other can."""
        found = list(self._exact.get(text, ()))
        for length in self._prefix_lengths:
            found += self._prefixes.get(text[:length], ())
        for length in self._suffix_lengths:
            found += self._suffixes.get(text[-length:], ())
        return found

    def _place(self, step: Glob) -> tuple[dict[str, tuple[str, ...]], str]:
        if step.is_literal:
            return self._exact, step.prefix
        if len(step.suffix) > len(step.prefix):
            return self._suffixes, step.suffix
        return self._prefixes, step.prefix
