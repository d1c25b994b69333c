"""A chain's guesses at the next call, against always guessing the commonest call."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import pairwise

from habitus.memory.procedures.chains import Chain, Grown
from habitus.memory.procedures.history import History

_ENOUGH_RUNS = 16  # later ones, to tell a lead from luck
_LUCKY_LEAD = 0.05  # shared among the chains that were grown
_ACCIDENT = 0.005  # shared among all the chains of a length that there could be


@dataclass(frozen=True)
class Trial:
    """On the later runs in which the chain had a guess. `chance` is that of its lead, by luck."""

    runs: int
    guesses: int
    right: int
    commonest_call: str
    commonest_right: int
    chance: float


def guesses(steps: Chain, repeats: Container[str], calls: Sequence[str]) -> dict[int, str]:
    """By the place of the call, wherever those before it have begun the chain and kept to it.

    A step that repeats is expected twice, which is all that a trail tells of a loop.
    """
    found: dict[int, str] = {}
    for start in [place for place, call in enumerate(calls) if call == steps[0]]:
        if start and calls[start - 1] == steps[0]:
            continue
        at = 0
        for place in range(start + 1, len(calls)):
            is_first_turn = place == start + 1 or calls[place - 2] != steps[at]
            following = steps[at + 1] if at + 1 < len(steps) else None
            if guess := steps[at] if is_first_turn and steps[at] in repeats else following:
                found.setdefault(place, guess)
            if calls[place] == following:
                at += 1
            elif calls[place] != steps[at]:
                break
    return found


class Judge:
    """Tries the chains of one history, which are `grown` in all."""

    def __init__(self, history: History, grown: int) -> None:
        self._history, self._grown = history, grown
        self._runs = [trail.steps for trail in history.trails]
        calls = Counter(call for run in self._runs for call in run)
        self._commonest = max(calls, key=calls.__getitem__, default="")
        self._begins = _shares(Counter(step for path in history.paths for step in path))
        # A trail cuts a loop short, which makes its step seem rarer, and what follows commoner.
        exits = Counter(
            after
            for run in self._runs
            for one, two, after in zip(run, run[1:], run[2:], strict=False)
            if one == two
        )
        free = _shares(calls - exits)
        self._shares = {call: max(one, free.get(call, 0)) for call, one in _shares(calls).items()}

    def passed(self, chain: Grown) -> Trial | None:
        """Its figures, if it beats the commonest call."""
        if not (self._is_no_accident(chain.steps) or self._is_routine(chain)):
            return None
        trial = self._trial(chain)
        may_be_luck = trial.runs >= _ENOUGH_RUNS and trial.chance > _LUCKY_LEAD / self._grown
        return None if may_be_luck or trial.right <= trial.commonest_right else trial

    def _trial(self, chain: Grown) -> Trial:
        """One run's guesses hang together, so the sign test counts runs."""
        scores = [
            (len(made), _right(made, run), [run[place] for place in made].count(self._commonest))
            for run in self._runs[chain.later :]
            if (made := guesses(chain.steps, chain.repeats, run))
        ]
        won = [right > commonest for _, right, commonest in scores if right != commonest]
        made_in_all, right, commonest = map(sum, zip((0, 0, 0), *scores, strict=True))
        chance = _at_least(sum(won), len(won), 0.5)
        return Trial(len(scores), made_in_all, right, self._commonest, commonest, chance)

    def _is_no_accident(self, steps: Chain) -> bool:
        """Whether calls in random order would hardly make any chain so often, in all the runs."""
        shares = self._shares
        each = self._begins[steps[0]] * math.prod(
            min(1, shares[step] / (1 - shares[last])) if shares[last] < 1 else 1
            for last, step in pairwise(steps)
        )
        places = sum(max(0, len(path) - len(steps) + 1) for path in self._history.paths)
        return _at_least(self._history.times(steps), places, each) <= _ACCIDENT * each

    def _is_routine(self, chain: Grown) -> bool:
        """Never wrong, and all of each run or, from three calls, half. Few runs show no more."""
        for run in self._runs:
            if made := guesses(chain.steps, chain.repeats, run):
                length = len(made) + 1
                if _right(made, run) < len(made) or len(run) > length * (2 if length > 2 else 1):
                    return False
        return True


def _right(made: dict[int, str], run: list[str]) -> int:
    return sum(run[place] == guess for place, guess in made.items())


def _shares(counts: Counter[str]) -> dict[str, float]:
    total = counts.total()
    return {call: count / total for call, count in counts.items()}


def _at_least(some: int, tries: int, each: float) -> float:
    """The binomial distribution's upper tail."""
    if not some or each >= 1:
        return 1.0
    whole, hit, miss = math.lgamma(tries + 1), math.log(each), math.log1p(-each)
    terms = (
        whole - math.lgamma(n + 1) - math.lgamma(tries - n + 1) + n * hit + (tries - n) * miss
        for n in range(some, tries + 1)
    )
    return min(1.0, sum(map(math.exp, terms)))
