"""A user's trails, ready to be searched for chains."""

import re
from collections import Counter
from itertools import compress

from habitus.memory.guidance.tallies import Codes
from habitus.memory.procedures.chains import Chain, once
from habitus.memory.procedures.trails import Trail


class History:
    """`paths` have a loop as one step. Each is also a text, with a character for each step."""

    def __init__(self, trails: list[Trail]) -> None:
        self.trails, self.paths = trails, [once(trail.steps) for trail in trails]
        self._codes: Codes[str] = Codes()
        self._texts = list(map(self._text, self.paths))
        self._completed = Counter(compress(self._texts, (trail.completed for trail in trails)))

    def support(self, chain: Chain) -> int:
        """How many completed runs have it."""
        wanted = self._text(chain)
        return sum(count for text, count in self._completed.items() if wanted in text)

    def times(self, chain: Chain) -> int:
        """How often it was made, in any run."""
        wanted = self._text(chain)
        return sum(text.count(wanted) for text in self._texts)

    def places(self, chain: Chain) -> list[list[int]]:
        """Where it begins in each path."""
        wanted = re.compile(f"(?={re.escape(self._text(chain))})")
        return [[found.start() for found in wanted.finditer(text)] for text in self._texts]

    def _text(self, steps: Chain) -> str:
        return "".join([chr(self._codes[step]) for step in steps])
