"""Generation: bullets that might help. None has a weight or a sign yet; the feedback decides.

Each has a penalty: how much better, in log-likelihood, it must explain the feedback to be kept. The
more candidates a family has, the likelier that one fits by chance, and the higher its penalty.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

from habitus.memory.recall.bullets import NAMES_A_DATE, NAMES_A_SPEAKER, label_is, query_has
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.evolve.cases import Case
from habitus.memory.recall.words import spellings, words
from habitus.schemas.recall import TRAITS, Clause, Condition, Effect

T = TypeVar("T")

GENERAL_PENALTY, LABEL_PENALTY, MINED_PENALTY = 1.0, 4.0, 8.0
_OFTEN = 3
_LONGEST_NAME = 255


@dataclass(frozen=True, slots=True)
class Candidate:
    when: Condition
    effect: Effect
    penalty: float


def generate(corpus: Corpus, cases: Sequence[Case]) -> list[Candidate]:
    """`cases` all name memories that were needed."""
    general, shared = list(_general(corpus)), shared_labels(cases)
    valued = list(_kinds_of_memory(corpus, cases))
    topics = [Effect(kind="boost", target="term", value=w) for w in _lasting_topics(corpus, cases)]
    found = [Candidate(when, effect, GENERAL_PENALTY) for when, effect in general]
    found += [Candidate(shared, effect, LABEL_PENALTY) for effect in valued]
    found += [Candidate(shared, effect, MINED_PENALTY) for effect in topics]
    for situation, penalty in _situations(cases):
        found += [Candidate(situation + when, effect, penalty) for when, effect in general]
        found += [Candidate(situation, effect, penalty) for effect in valued]
        found += [Candidate(situation, effect, MINED_PENALTY) for effect in topics]
    return found + list(_expansions(corpus, cases))


def shared_labels(cases: Sequence[Case]) -> Condition:
    """What is known only of one situation is applied only there."""
    counts = Counter(clause for case in cases for clause in _labels(case))
    return tuple(clause for clause, count in counts.items() if count == len(cases))[:2]


def _general(corpus: Corpus) -> Iterator[tuple[Condition, Effect]]:
    yield NAMES_A_SPEAKER, Effect(kind="boost", target="named_speaker")
    yield NAMES_A_DATE, Effect(kind="period", target="named")
    for trait in TRAITS:
        yield (), Effect(kind="boost", target=trait)
    if corpus.embed is not None:
        yield (), Effect(kind="boost", target="similar")
    for side in ("next", "previous"):
        for distance in "123":
            yield (), Effect(kind="widen", target=side, value=distance)
    for reach in ("reply", "passage", "conversation"):
        yield (), Effect(kind="widen", target=reach)
    for days in ("1", "7", "30", "180"):
        yield (), Effect(kind="period", target="recent", value=days)


def _kinds_of_memory(corpus: Corpus, cases: Sequence[Case]) -> Iterator[Effect]:
    """The roles, speakers and labels that were often needed."""
    kinds = (
        kind
        for case in cases
        for memory in (corpus.memories[row] for row in case.wanted)
        for kind in [("role", memory.role), ("speaker", memory.speaker or "")]
        + [("label", f"{name}={value}") for name, value in memory.labels.items()]
    )
    for target, value in _commonest((k for k in kinds if 0 < len(k[1]) <= _LONGEST_NAME), 12):
        yield Effect(kind="boost", target=target, value=value)


def _lasting_topics(corpus: Corpus, cases: Sequence[Case]) -> list[str]:
    """Words of needed memories that keep coming back, in one conversation after another."""
    seen: defaultdict[str, set[str]] = defaultdict(set)
    needs: Counter[str] = Counter()
    for case in cases:
        for memory in (corpus.memories[row] for row in case.wanted):
            for term, word in _sayable(memory.text).items():
                if term not in case.search.stems:
                    seen[word].add(memory.conversation_id)
                    needs[word] += 1
    return [word for word, _ in needs.most_common() if len(seen[word]) >= _OFTEN][:15]


def _situations(cases: Sequence[Case]) -> Iterator[tuple[Condition, float]]:
    """Labels, pairs of labels and words that set some of the queries apart from the rest."""
    labels = ((clause,) for case in cases for clause in _labels(case))
    pairs = (pair for case in cases for pair in combinations(_labels(case), 2))
    asked = (w for case in cases for w in dict.fromkeys(words(case.recall.query)[:30]))
    for situation in _commonest(labels, 12, below=len(cases)):
        yield situation, LABEL_PENALTY
    for pair in _commonest(pairs, 6, below=len(cases)):
        yield pair, LABEL_PENALTY + 1
    for word in _commonest(asked, 12, below=len(cases)):
        yield (query_has(word[:_LONGEST_NAME]),), MINED_PENALTY


def _expansions(corpus: Corpus, cases: Sequence[Case]) -> Iterator[Candidate]:
    """Words of memories that were needed and missed, paired with the words that were asked."""
    asked: Counter[str] = Counter()
    together: Counter[tuple[str, str]] = Counter()
    for case in cases:
        query = list(_sayable(case.recall.query).values())[:20]
        missed = [row for row in case.wanted if row not in case.served][:10]
        said = _sayable(" ".join(corpus.memories[row].text for row in missed))
        others = [word for term, word in said.items() if term not in case.search.stems][:100]
        asked.update(query)
        together.update((word, other) for word in query for other in others)
    steady = [pair for pair, n in together.most_common() if n >= max(2, asked[pair[0]] / 2)]
    for word, other in steady[:100]:
        effect = Effect(kind="expand", target="term", value=other)
        yield Candidate((query_has(word),), effect, MINED_PENALTY)


def _sayable(text: str) -> dict[str, str]:
    return {term: word for term, word in spellings(text).items() if len(word) <= _LONGEST_NAME}


def _labels(case: Case) -> list[Clause]:
    labels = sorted(case.recall.labels.items())
    fit = (label for label in labels if all(0 < len(part) <= _LONGEST_NAME for part in label))
    return [label_is(name, value) for name, value in fit][:12]


def _commonest(items: Iterable[T], most: int, below: float = float("inf")) -> list[T]:
    return [item for item, n in Counter(items).most_common() if _OFTEN <= n < below][:most]
