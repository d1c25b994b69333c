"""Every agent, and the core that runs them. Each agent's file says what it consumes and emits.

An event goes to one lane: its user's, or its role's. Agents tell each other things by a signal,
which is handled at once on the same lane, or by a message, which may go to another lane.
"""

from habitus.agents import (
    apply_rules,
    assemble_traces,
    checkout,
    count_promotions,
    decay,
    erase_users,
    guide,
    harvest,
    keep_approvals,
    keep_gate,
    keep_time,
    learn_rules,
    limit_concurrency,
    manage_rules,
    measure,
    propagate_toxicity,
    propose_rules,
    recall,
    run_procedures,
    seek_permits,
    settle_questions,
    share_rules,
    track_results,
    track_uows,
    work_in_pages,
)
from habitus.memory.core import Core
from habitus.memory.kernel.agent import Agent, Topology
from habitus.memory.kernel.state import State
from habitus.schemas.policy import Policy

# Agents that consume the same signal handle it in this order. The ids of outputs depend on it.
AGENTS: tuple[Agent, ...] = (
    keep_time.AGENT,
    work_in_pages.AGENT,
    track_uows.AGENT,
    apply_rules.AGENT,
    settle_questions.AGENT,
    # Before the limits: a permit goes back together with how its call ended.
    seek_permits.AGENT,
    # After the questions: an ending UOW drops its own waiters before its slots wake anyone.
    limit_concurrency.AGENT,
    manage_rules.AGENT,
    keep_gate.AGENT,
    learn_rules.AGENT,
    track_results.AGENT,
    share_rules.AGENT,
    measure.AGENT,
    # After `measure`: a run is measured while the hash of its input is still there.
    propose_rules.AGENT,
    harvest.AGENT,
    checkout.AGENT,
    count_promotions.AGENT,
    propagate_toxicity.AGENT,
    decay.AGENT,
    run_procedures.AGENT,
    # After all that follow an ending or a flag: they say whether the UOW is toxic.
    guide.AGENT,
    recall.AGENT,
    keep_approvals.AGENT,
    assemble_traces.AGENT,
    erase_users.AGENT,
)
TOPOLOGY = Topology(AGENTS)


def new_core(state: State, policy: Policy) -> Core:
    return Core(state, policy, TOPOLOGY)
