"""Choosing among candidates, and weighing them, by how well they explain what was needed.

The model is a conditional logit: a memory's chance of being the needed one grows exponentially
with its score. Candidates enter one at a time, each only if it pays its penalty. The weight of the
match itself is fixed, so feedback that has nothing to do with its query cannot drown the match.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from habitus.memory.recall.corpus import Rows, Scores
from habitus.memory.recall.evolve.cases import Case
from habitus.memory.recall.evolve.generation import Candidate
from habitus.memory.recall.search import reaches_out
from habitus.schemas.recall import HEAVIEST, Effect

_SHARPNESS = 3.5  # a score higher by 1 makes a memory e**3.5 times as likely
_RIDGE = 3.0  # pulls each weight toward 0: a normal prior, of variance 1/3
_BEST, _SAMPLED = 150, 350
_MOST_BULLETS = 24
_TRIED_A_ROUND = 4
_WHOLE_CONVERSATION = Effect(kind="widen", target="conversation")

Weights = dict[Candidate, float]


def fit(cases: Sequence[Case], standing: Weights, candidates: Sequence[Candidate]) -> Weights:
    """The weights of the standing bullets that should stay, and of those that should join."""
    model = _Model(cases)
    untested = {c: weight for c, weight in standing.items() if not model.column(c)[0].size}
    weights, loss = model.solve({c: w for c, w in standing.items() if c not in untested})
    taken = {(c.when, c.effect) for c in standing}
    rest = [c for c in dict.fromkeys(candidates) if (c.when, c.effect) not in taken]
    while len(weights) < _MOST_BULLETS:
        tried = [(c, *model.solve({**weights, c: 0})) for c in model.promising(weights, rest)]
        paying = [trial for trial in tried if trial[2] + trial[0].penalty < loss]
        if not paying:
            break
        chosen, weights, loss = min(paying, key=lambda trial: trial[2] + trial[0].penalty)
        rest = [c for c in rest if (c.when, c.effect) != (chosen.when, chosen.effect)]
    for candidate in list(weights):
        # A bullet stays on half of the penalty that it entered on, so it does not come and go.
        without, more = model.solve({c: w for c, w in weights.items() if c != candidate})
        if more < loss + candidate.penalty / 2:
            weights, loss = without, more
    return {**untested, **weights}


class _Model:
    """Each case is a row of arrays over a pool of memories, padded to one width."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        pools = [_pool(case) for case in cases]
        self._pools = [rows for rows, _ in pools]
        shape = len(cases), max(map(len, self._pools), default=1)
        self._base, self._needed = np.full(shape, -1e9), np.zeros(shape)
        for at, (case, (rows, offsets)) in enumerate(zip(cases, pools, strict=True)):
            self._base[at, : len(rows)] = _SHARPNESS * case.search.relevance[rows] + offsets
            share = case.weight / np.sqrt(len(case.wanted))
            self._needed[at, : len(rows)] = np.isin(rows, case.wanted) * share
        self._mass = self._needed.sum(axis=1)
        # A boost earns nothing for a memory that no match, however widened, would bring up.
        self._near = [case.search.feature(_WHOLE_CONVERSATION) > 0 for case in cases]
        self._features: dict[tuple[Effect, bool], dict[int, NDArray[np.float32]]] = {}
        self._fires: dict[object, Rows] = {}

    def column(self, candidate: Candidate) -> tuple[Rows, Scores]:
        """The cases in which the candidate fires, and what a weight of 1 adds in each."""
        if candidate.when not in self._fires:
            holds = [case.search.holds(candidate.when) for case in self._cases]
            self._fires[candidate.when] = np.flatnonzero(holds)
        fires, reaches = self._fires[candidate.when], reaches_out(candidate.when, candidate.effect)
        known = self._features.setdefault((candidate.effect, reaches), {})
        values = np.zeros((len(fires), self._base.shape[1]))
        for line, at in enumerate(fires.tolist()):
            if at not in known:
                feature = self._cases[at].search.feature(candidate.effect)
                feature = feature if reaches else feature * self._near[at]
                known[at] = feature[self._pools[at]].astype(np.float32)
            values[line, : len(known[at])] = known[at]
        return fires, _SHARPNESS * values

    def promising(self, weights: Weights, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The few whose gain, by the slope and the curve at 0, most exceeds their penalty."""
        chances = np.exp(self._log_chances(self._stack(weights), np.array([*weights.values()])))
        surprise = self._needed - chances * self._mass[:, None]
        margins = []
        for candidate in candidates:
            fires, values = self.column(candidate)
            slope, weighted = np.vdot(surprise[fires], values), chances[fires] * values
            spread = (weighted * values).sum(axis=1) - weighted.sum(axis=1) ** 2
            gain = slope**2 / (2 * (spread @ self._mass[fires] + _RIDGE))
            possible = slope > 0 or candidate.effect.kind == "boost"
            margins.append(gain - candidate.penalty if possible else -np.inf)
        best = np.argsort(-np.array(margins), kind="stable")[:_TRIED_A_ROUND]
        return [candidates[at] for at in best if margins[at] > -candidates[at].penalty / 2]

    def solve(self, start: Weights) -> tuple[Weights, float]:
        """Newton's method, within the bounds of a weight."""
        stack, weights = self._stack(start), np.array([*start.values()], dtype=np.float64)
        lowest = np.array([-HEAVIEST if c.effect.kind == "boost" else 0 for c in start])
        loss = self._loss(stack, weights)
        for _ in range(20 if start else 0):
            step = self._step(stack, weights, lowest)
            for size in (1, 0.5, 0.2, 0.05, 0.01, 0):
                moved = np.clip(weights + size * step, lowest, HEAVIEST)
                if (lower := self._loss(stack, moved)) <= loss:
                    break
            weights, loss, gain = moved, lower, loss - lower
            if gain < 1e-3:
                break
        return dict(zip(start, weights.tolist(), strict=True)), loss

    def _step(self, stack: Scores, weights: Scores, lowest: Scores) -> Scores:
        chances = np.exp(self._log_chances(stack, weights))
        expected = chances * self._mass[:, None]
        flat, means = stack.reshape(len(stack), -1), np.einsum("fcp,cp->fc", stack, chances)
        slope = flat @ (self._needed - expected).ravel() - _RIDGE * weights
        curve = (flat * expected.ravel()) @ flat.T - (means * self._mass) @ means.T
        free = np.where(slope < 0, weights > lowest, weights < HEAVIEST)
        step = np.zeros(len(stack))
        step[free] = np.linalg.solve(
            curve[np.ix_(free, free)] + _RIDGE * np.eye(free.sum()), slope[free]
        )
        return step

    def _stack(self, weights: Weights) -> Scores:
        stack = np.zeros((len(weights), *self._base.shape))
        for layer, (fires, values) in zip(stack, map(self.column, weights), strict=True):
            layer[fires] = values
        return stack

    def _log_chances(self, stack: Scores, weights: Scores) -> Scores:
        logits: Scores = self._base + np.tensordot(weights, stack, axes=1)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits

    def _loss(self, stack: Scores, weights: Scores) -> float:
        fit = np.vdot(self._needed, self._log_chances(stack, weights))
        return float(_RIDGE / 2 * (weights**2).sum() - fit)


def _pool(case: Case) -> tuple[Rows, Scores]:
    """The named memories, the best matches, and an even sample that stands for all the others."""
    visible = np.flatnonzero(case.search.visible)
    best = visible[np.argsort(-case.search.relevance[visible], kind="stable")[:_BEST]]
    whole = np.union1d(best, np.array(case.wanted + case.unwanted, dtype=np.int64))
    others = np.setdiff1d(visible, whole)
    # A fixed stride would pick only one speaker's turns.
    sample = others[np.argsort((others + case.recall.number) * np.e % 1)[:_SAMPLED]]
    stands_for = np.log(max(1, len(others)) / max(1, len(sample)))
    offsets = np.concatenate([np.zeros(len(whole)), np.full(len(sample), stands_for)])
    return np.concatenate([whole, sample]), offsets
