"""Sequences of steps that recur in a user's completed UOWs, proposed as procedures.

This is a query over the stored trails, so the stream pays nothing for it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from habitus.memory.kernel.context import Reader
from habitus.memory.procedures import trails
from habitus.memory.procedures.records import BUILT_IN_ACTIONS, PROCEDURES
from habitus.memory.procedures.trails import Trail
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive

Chain = tuple[str, ...]
_LONGEST_CHAIN, _MOST_PROPOSALS = 12, 8
_WORD = re.compile(r"[^\W_]+")


def proposals(reader: Reader, user_id: str) -> list[Json]:
    """The most useful first. What the user has already saved is not proposed again."""
    view = reader.view(user_id)
    history, policy = trails.latest(view), view.policy
    completed = [trail for trail in history if trail.completed]
    least = max(policy.discovery_min_support, policy.discovery_min_share * len(completed))
    support = Counter(chain for trail in completed for chain in set(_chains(_once(trail))))
    saved = (
        tuple(action for step in procedure.plan.steps for action in step.actions())
        for procedure in view.scan(PROCEDURES)
    )
    frequent = {chain: count for chain, count in support.items() if count >= least}
    return [_proposal(chain, history) for chain in _distinct(_whole(frequent), saved)]


def accepted(
    reader: Reader,
    user_id: str,
    proposal_id: str,
    name: str | None = None,
    trigger: str | None = None,
) -> Json:
    """The proposal's procedure, ready for `procedure-saved`."""
    for proposal in proposals(reader, user_id):
        if proposal["id"] == proposal_id:
            procedure: Json = proposal["procedure"]
            procedure |= {"name": name} if name else {}
            return procedure | ({"trigger_pattern": trigger, "examples": []} if trigger else {})
    raise Refusal("not_found", f"this user has no proposal {proposal_id!r}")


def _once(trail: Trail) -> Chain:
    return tuple(step for step, _ in groupby(trail.steps))


def _chains(steps: Chain) -> Iterator[Chain]:
    """Stretches of two or more steps that never go from one step to another twice."""
    for start, first in enumerate(steps):
        chain: Chain = (first,)
        for step in steps[start + 1 : start + _LONGEST_CHAIN]:
            if not BUILT_IN_ACTIONS.isdisjoint((first, step)) or (chain[-1], step) in pairwise(
                chain
            ):
                break
            yield (chain := (*chain, step))


def _whole(support: dict[Chain, int]) -> dict[Chain, int]:
    """Without the chains that only ever occur as part of one longer chain."""
    fragments = {
        part
        for chain, count in support.items()
        for part in (chain[1:], chain[:-1])
        if support.get(part) == count
    }
    return {chain: count for chain, count in support.items() if chain not in fragments}


def _distinct(support: dict[Chain, int], saved: Iterable[Chain]) -> list[Chain]:
    """Takes chains by the hand-overs between steps that they would save.

    One that shares half its hand-overs with those taken or saved is a near-duplicate.
    """
    known = {link for chain in saved for link in pairwise(chain)}
    taken: list[Chain] = []
    for chain in sorted(support, key=lambda c: (-support[c] * (len(c) - 1), -len(c), c)):
        links = set(pairwise(chain))
        if 2 * len(links & known) < len(links) and len(taken) < _MOST_PROPOSALS:
            taken.append(chain)
            known |= links
    return taken


def _proposal(chain: Chain, history: list[Trail]) -> Json:
    following = [trail.completed for trail in history if _follows(trail, chain)]
    others = [trail.completed for trail in history if not _follows(trail, chain)]
    loops = Counter(step for t in history if t.completed for step in _repeated(t, chain))
    return {
        "id": derive(*chain)[:12],
        "steps": list(chain),
        "repeats": [step for step in dict.fromkeys(chain) if 2 * loops[step] >= sum(following)],
        "support": sum(following),
        "consistency": sum(following) / sum(t.completed and chain[0] in t.steps for t in history),
        "runs": len(following),
        "success_rate": sum(following) / len(following),
        "other_runs": len(others),
        "other_success_rate": sum(others) / len(others) if others else None,
        "message": f"{sum(following)} of your completed runs went {' -> '.join(chain)}. "
        "Make it a procedure?",
        "procedure": _draft(chain),
    }


def _follows(trail: Trail, chain: Chain) -> bool:
    return bool(_places(_once(trail), chain))


def _places(steps: Chain, chain: Chain) -> list[int]:
    return [i for i in range(len(steps)) if steps[i : i + len(chain)] == chain]


def _repeated(trail: Trail, chain: Chain) -> set[str]:
    """The steps that came several times in a row within the chain, not elsewhere in the run."""
    times = [len(list(row)) for _, row in groupby(trail.steps)]
    places = _places(_once(trail), chain)
    return {step for start in places for i, step in enumerate(chain, start) if times[i] > 1}


def _draft(chain: Chain) -> Json:
    """It is triggered by the words of its first and last steps."""
    first, last = (_WORD.findall(step)[:8] or ["step"] for step in (chain[0], chain[-1]))
    phrases = [" ".join(_WORD.findall(step)) or step for step in chain]
    return {
        "name": ", then ".join(phrases)[:255],
        "description": "Discovered in completed runs.",
        "trigger_pattern": ".*".join(r"[\W_]+".join(words) for words in (first, last)),
        "examples": [f"{' '.join(first)}, then {' '.join(last)}"],
        "workflow": {"steps": [{"step": n, "action": step} for n, step in enumerate(chain, 1)]},
    }
