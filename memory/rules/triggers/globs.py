"""`step_pattern`: `*` is any text, `?` any one character, and `\\` escapes."""

from collections.abc import Callable
from functools import lru_cache

import re2

_ANY_TEXT, _ANY_ONE = "**", "??"  # two characters, so that no literal character equals them


def escape(name: str) -> str:
    return name.replace("\\", "\\\\").replace("*", "\\*").replace("?", "\\?")


class Glob:
    """`prefix` and `suffix` are the literal text at either end, by which rules are indexed."""

    def __init__(self, pattern: str) -> None:
        self._tokens = _tokenize(pattern)
        wild = [place for place, token in enumerate(self._tokens) if len(token) == 2]
        self.is_literal = not wild
        self.prefix = "".join(self._tokens[: wild[0]] if wild else self._tokens)
        self.suffix = "".join(self._tokens[wild[-1] + 1 :] if wild else self._tokens)
        self.matches: Callable[[str], bool]
        if not wild:
            self.matches = self.prefix.__eq__
        elif len(wild) == 1 and self._tokens[wild[0]] == _ANY_TEXT:
            self.matches = self._matches_ends
        else:
            pieces = {_ANY_TEXT: ".*", _ANY_ONE: "."}
            regex = re2.compile(
                "(?s)" + "".join(pieces.get(t) or re2.escape(t) for t in self._tokens)
            )
            self.matches = lambda text: regex.fullmatch(text) is not None

    def _matches_ends(self, text: str) -> bool:
        long_enough = len(text) >= len(self.prefix) + len(self.suffix)
        return long_enough and text.startswith(self.prefix) and text.endswith(self.suffix)

    def overlaps(self, other: "Glob") -> bool:
        """Whether some name matches both."""
        if self.is_literal or other.is_literal:
            return other.matches(self.prefix) if self.is_literal else self.matches(other.prefix)
        if _ANY_TEXT not in other._tokens:
            return self._can_match(other._tokens)
        if _ANY_TEXT not in self._tokens:
            return other._can_match(self._tokens)
        # With a star in each, whatever lies between the ends can be absorbed by the other's.
        ours, theirs = self._tokens, other._tokens
        return _agree_up_to_star(ours, theirs) and _agree_up_to_star(ours[::-1], theirs[::-1])

    def _can_match(self, starless: list[str]) -> bool:
        """Bit n of `reached`: the tokens so far can stand for the first n of `starless`."""
        places: dict[str, int] = {}
        for place, token in enumerate(starless):
            places[token] = places.get(token, 0) | 1 << place
        reached, whole = 1, (2 << len(starless)) - 1
        for token in self._tokens:
            if token == _ANY_TEXT:
                reached = whole & -(reached & -reached)
            else:
                fits = (
                    whole if token == _ANY_ONE else places.get(token, 0) | places.get(_ANY_ONE, 0)
                )
                reached = (reached & fits) << 1 & whole
        return bool(reached >> len(starless))


@lru_cache(maxsize=20_000)
def glob(pattern: str) -> Glob:
    """Raises `ValueError` for a bad pattern."""
    return Glob(pattern)


def _tokenize(pattern: str) -> list[str]:
    tokens: list[str] = []
    characters = iter(pattern)
    for character in characters:
        if character == "\\":
            escaped = next(characters, None)
            if escaped is None:
                raise ValueError("ends in a backslash that escapes nothing")
            tokens.append(escaped)
        else:
            tokens.append({"*": _ANY_TEXT, "?": _ANY_ONE}.get(character, character))
    return tokens


def _agree_up_to_star(ours: list[str], theirs: list[str]) -> bool:
    for pair in zip(ours, theirs, strict=False):
        if _ANY_TEXT in pair:
            break
        if pair[0] != pair[1] and _ANY_ONE not in pair:
            return False
    return True
