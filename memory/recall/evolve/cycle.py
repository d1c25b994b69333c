"""One whole cycle. The same memories, recalls and proposals always give the same result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.evolve import curation, reflection
from habitus.memory.recall.evolve.cases import (
    NOTHING,
    Case,
    certainty,
    is_held_out,
    mean_score,
    read_cases,
)
from habitus.memory.recall.evolve.generation import generate
from habitus.memory.recall.records import Recall
from habitus.memory.recall.versions import difference
from habitus.schemas.recall import Bullet, Evidence, Operation

_SURE, _VERY_SURE = 2.0, 4.0  # standard deviations
# A playbook that still scores less has most likely been fitted to feedback that is noise.
_CREDIBLE_SCORE = 0.2


@dataclass(frozen=True, slots=True)
class Material:
    """`verdicts` say of bullets, by id, whether a model found them helpful."""

    playbook: Sequence[Bullet]
    recalls: Sequence[Recall]
    quiet_since: int
    budget: int
    proposed: Sequence[Bullet] = ()
    verdicts: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Evolution:
    operations: list[Operation]
    evidence: Evidence
    reflected: list[int]


def evolve(corpus: Corpus, material: Material) -> Evolution:
    cases = read_cases(corpus, material.recalls, material.quiet_since)
    reflection.blame_by_outcome([c for c in cases if not is_held_out(c.recall)], cases)
    cycle = _Cycle(corpus, material, cases)
    after = cycle.run()
    evidence = Evidence(
        learned_from=len(cycle.learning),
        held_out=len(cycle.held_out),
        score_before=cycle.held_out_score(material.playbook),
        score_after=cycle.held_out_score(after),
        proposed=len(material.proposed),
        note=" ".join(cycle.notes),
    )
    reflected = [case.recall.number for case in cases if not case.recall.reflected]
    return Evolution(difference(material.playbook, after), evidence, reflected)


class _Cycle:
    def __init__(self, corpus: Corpus, material: Material, cases: list[Case]) -> None:
        self._corpus, self._material, self._cases = corpus, material, cases
        self.learning = [c for c in cases if c.judged and not is_held_out(c.recall)]
        self.held_out = [c for c in cases if c.judged and is_held_out(c.recall)]
        self.notes: list[str] = []

    def run(self) -> list[Bullet]:
        before, budget = list(self._material.playbook), self._material.budget
        if self.held_out and self.learning:
            after = self._update_filters(self._reweigh(self._apply_verdicts(before)))
        else:
            self.notes.append("There is too little feedback both to learn from and to test on.")
            after = self._apply_verdicts(before)
        after = curation.within_budget(self._tagged(after), budget)
        if not self._no_worse(before, after):
            self.notes.append("What fits the budget scored worse on held-out feedback.")
            after = curation.within_budget(self._tagged(before), budget)
        advice = [bullet for bullet in self._material.proposed if bullet.effect is None]
        return curation.with_advice(after, advice, budget)

    def held_out_score(self, playbook: Sequence[Bullet]) -> float | None:
        return round(mean_score(self.held_out, playbook), 4) if self.held_out else None

    def _apply_verdicts(self, playbook: list[Bullet]) -> list[Bullet]:
        """A model's word counts for advice. A bullet that acts goes only if a trial agrees."""
        for old in list(playbook):
            helped = self._material.verdicts.get(old.id)
            if helped is not None and old.effect is None:
                counts = {"helpful": old.helpful + helped, "harmful": old.harmful + (not helped)}
                playbook = [b.model_copy(update=counts) if b is old else b for b in playbook]
            elif helped is False:
                without = [bullet for bullet in playbook if bullet is not old]
                if certainty(self.learning, playbook, without) > 1:
                    playbook = without if self._no_worse(playbook, without) else playbook
        return playbook

    def _reweigh(self, playbook: list[Bullet]) -> list[Bullet]:
        cases = [case for case in self.learning if case.wanted]
        if not cases:
            return playbook
        generated = generate(self._corpus, cases)
        trial = curation.reweigh(cases, playbook, generated, self._material.proposed)
        if not difference(playbook, trial):
            return playbook
        credible = mean_score(cases, trial) >= _CREDIBLE_SCORE
        sure = certainty([*self.learning, *self.held_out], playbook, trial) + NOTHING
        if not self._no_worse(playbook, trial):
            self.notes.append("A new ranking scored worse on held-out feedback.")
        elif sure < (_SURE if credible else _VERY_SURE):
            self.notes.append("A new ranking gained no more than chance would explain.")
        else:
            return trial
        return playbook

    def _update_filters(self, playbook: list[Bullet]) -> list[Bullet]:
        """Filters join and go one at a time, so that a bad one does not keep a good one out."""
        for old in filter(curation.filters, playbook):
            without = [bullet for bullet in playbook if bullet is not old]
            if not reflection.is_safe(old, self.learning) and self._no_worse(playbook, without):
                playbook = without
        proposed = list(filter(curation.filters, self._material.proposed))
        for new in reflection.find_mistakes(self._corpus, self.learning, proposed):
            trial = [*playbook, new]
            if certainty(self.learning, playbook, trial) > 0 and self._no_worse(playbook, trial):
                playbook = trial
        return playbook

    def _tagged(self, playbook: list[Bullet]) -> list[Bullet]:
        return [reflection.tagged(bullet, playbook, self._cases) for bullet in playbook]

    def _no_worse(self, before: Sequence[Bullet], after: Sequence[Bullet]) -> bool:
        return mean_score(self.held_out, after) >= mean_score(self.held_out, before) - NOTHING
