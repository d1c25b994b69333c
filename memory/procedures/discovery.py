"""Sequences of steps that recur in a user's completed UOWs, proposed as procedures.

Each is grown from earlier runs, and has to beat the commonest call on later ones. This is a query
over the stored trails, so the stream pays nothing for it.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from itertools import groupby, pairwise

from habitus.memory.kernel.context import Reader
from habitus.memory.procedures import trails
from habitus.memory.procedures.chains import Chain, grow
from habitus.memory.procedures.history import History
from habitus.memory.procedures.records import PROCEDURES
from habitus.memory.procedures.trails import Trail
from habitus.memory.procedures.trials import Judge, Trial
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.policy import Policy

_MOST_PROPOSALS = 8
_WORD = re.compile(r"[^\W_]+")


def proposals(reader: Reader, user_id: str) -> list[Json]:
    """The most useful first. What the user has already saved is not proposed again."""
    view = reader.view(user_id)
    saved = (
        tuple(action for step in procedure.plan.steps for action in step.actions())
        for procedure in view.scan(PROCEDURES)
    )
    return discover(trails.latest(view), view.policy, saved)


def discover(runs: list[Trail], policy: Policy, saved: Iterable[Chain] = ()) -> list[Json]:
    """Takes chains, and their beginnings, by the hand-overs between steps that they would save.

    One that shares half its hand-overs with those taken or saved is a near-duplicate.
    """
    completed = sum(trail.completed for trail in runs)
    least = max(policy.discovery_min_support, policy.discovery_min_share * completed)
    grown, history = grow(runs, least), History(runs)
    chains = [
        one._replace(steps=one.steps[:length])
        for one in grown
        for length in range(2, len(one.steps) + 1)
    ]
    support = {one.steps: history.support(one.steps) for one in chains}
    chains.sort(key=lambda c: (-support[c.steps] * (len(c.steps) - 1), -len(c.steps), c.steps))
    judge, known = Judge(history, len(grown)), {link for one in saved for link in pairwise(one)}
    taken: list[Json] = []
    for chain in chains:
        links = set(pairwise(chain.steps))
        is_new = 2 * len(links & known) < len(links) and len(taken) < _MOST_PROPOSALS
        if is_new and support[chain.steps] >= least and (trial := judge.passed(chain)):
            taken.append(_proposal(chain.steps, trial, history))
            known |= links
    return taken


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


def _proposal(chain: Chain, trial: Trial, history: History) -> Json:
    runs = list(zip(history.trails, history.places(chain), strict=True))
    following = [trail.completed for trail, places in runs if places]
    others = [trail.completed for trail, places in runs if not places]
    loops = Counter(step for t, at in runs if t.completed for step in _repeated(t, chain, at))
    return {
        "id": derive(*chain)[:12],
        "steps": list(chain),
        "repeats": [step for step in dict.fromkeys(chain) if 2 * loops[step] >= sum(following)],
        "support": sum(following),
        "consistency": sum(following) / sum(t.completed and chain[0] in t.steps for t, _ in runs),
        "runs": len(following),
        "success_rate": sum(following) / len(following),
        "other_runs": len(others),
        "other_success_rate": sum(others) / len(others) if others else None,
        "trial": asdict(trial) | {"chance": float(f"{trial.chance:.2g}")},
        "message": f"{sum(following)} of your completed runs went {' -> '.join(chain)}. "
        "Make it a procedure?",
        "procedure": _draft(chain),
    }


def _repeated(trail: Trail, chain: Chain, places: list[int]) -> set[str]:
    """The steps that came several times in a row within the chain, not elsewhere in the run."""
    times = [len(list(row)) for _, row in groupby(trail.steps)] if places else []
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
