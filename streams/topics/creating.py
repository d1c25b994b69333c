"""Creating the topics that are missing, also on a host that has rules of its own for them."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    InvalidConfigurationError,
    InvalidReplicationFactorError,
    InvalidRequestError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.admin import CreateTopicsRequest
from aiokafka.protocol.metadata import MetadataRequest

from habitus.schemas.findings import Finding, counted, in_bytes, listed
from habitus.streams.cluster import Cluster, Topic, topics_in
from habitus.streams.topics import commands
from habitus.streams.topics.plan import RETENTION, SIZE, TIMESTAMPS, TopicPlan

_DENIED = (TopicAuthorizationFailedError, ClusterAuthorizationFailedError)
_AGAINST_RULES = (PolicyViolationError, InvalidConfigurationError, InvalidRequestError)
_MIB = 1024 * 1024
Configs = Mapping[str, Mapping[str, str]]


@dataclass
class Trial:
    """What Kafka says that it would do. Asking creates nothing."""

    configs: dict[str, dict[str, str]]
    left_out: set[str] = field(default_factory=set)  # refused, and the host's own value will do
    refusal: str = ""  # one line
    obstacle: Finding | None = None
    is_denied: bool = False


async def try_creating(cluster: Cluster, plan: TopicPlan) -> Trial:
    trial = Trial({name: plan.config(name) for name in plan.missing})
    for name, error in (await send_creation(cluster, plan, trial.configs, only_check=True)).items():
        if isinstance(error, _AGAINST_RULES):
            if name == plan.topics.receipts or not trial.left_out:
                await _bargain(cluster, plan, trial, name)
        elif isinstance(error, _DENIED):
            trial.is_denied = True
            trial.refusal = f"{str(error).rstrip('.')}; `habitus doctor` prints what to ask for"
            trial.obstacle = Finding(
                "create-topics",
                "fault",
                f"habitus may not create the {counted(len(plan.missing), 'topic')} that it lacks"
                + (", or may not see them." if cluster.hidden else "."),
                "Ask an administrator of Kafka to run these, and then run `habitus migrate`:",
                [*commands.create(plan, plan.missing), *commands.allow(plan.settings)],
            )
        else:
            _refuse(trial, "create-topics", error, *_about_shape(plan, error))
        if trial.obstacle:
            trial.refusal = f"cannot create the topic {name}: {trial.refusal}"
            break
    return trial


async def send_creation(
    cluster: Cluster, plan: TopicPlan, configs: Configs, *, only_check: bool = False
) -> dict[str, Exception]:
    """The refusals. A topic that another has just created is none."""
    wanted: list[Any] = [
        (name, plan.partitions, plan.copies, [], list(config.items()))
        for name, config in configs.items()
    ]
    request = CreateTopicsRequest(wanted, round(cluster.seconds * 1000), only_check)
    errors = {
        name: for_code(code)(*message)
        for name, code, *message in (await cluster.change(request)).topic_errors
        if code and for_code(code) is not TopicAlreadyExistsError
    }
    return {name: errors[name] for name in configs if name in errors}


async def until_known(
    cluster: Cluster, names: Collection[str], is_done: Callable[[Topic], bool] = bool
) -> None:
    """To every broker that answers, since the next client may ask any."""
    while True:
        answers = await cluster.ask_all(MetadataRequest(list(names), False))
        views = list(map(topics_in, answers.values())) or [await cluster.placements(names)]
        if all(name in view and is_done(view[name]) for view in views for name in names):
            return
        await asyncio.sleep(0.05)


async def _bargain(cluster: Cluster, plan: TopicPlan, trial: Trial, name: str) -> None:
    """A refusal need not say which setting it is about, so each is offered alone."""

    async def refusal(config: Mapping[str, str]) -> Exception | None:
        return (await send_creation(cluster, plan, {name: config}, only_check=True)).get(name)

    if error := await refusal({}):
        return _refuse(trial, "create-topics", error, *_about_shape(plan, error))
    for key, value in list(trial.configs[name].items()):
        if not (error := await refusal({key: value})):
            continue
        if key == SIZE:
            sizes = [n * _MIB for n in (8, 4, 2, 1) if n * _MIB < int(value)]
            taken = [size for size in sizes if not await refusal({SIZE: str(size)})]
            return _refuse(trial, "record-size", error, *_about_size(plan, max(taken, default=0)))
        if key == TIMESTAMPS:
            cure = f"Have the host allow {key}={value}, which orders the events."
            return _refuse(trial, "timestamps", error, cure)
        if key == RETENTION and name != plan.topics.receipts:
            cure = "Set HABITUS_RETENTION_DAYS to a time that the host allows."
            return _refuse(trial, "retention", error, cure)
        trial.left_out.add(key)
        for config in trial.configs.values():
            if config.get(key) == value:
                del config[key]
    return None


def _refuse(trial: Trial, check: str, error: Exception, cure: str, *steps: str) -> None:
    trial.refusal = f"{str(error).rstrip('.')}. {cure}"
    text = f"Kafka refuses to create habitus's topics: {error}"
    trial.obstacle = Finding(check, "fault", text, cure, steps)


def _about_shape(plan: TopicPlan, error: Exception) -> tuple[str]:
    if isinstance(error, InvalidReplicationFactorError) and plan.why_more:
        return (
            f"The cluster seems to have more than the {counted(len(plan.live), 'broker')} now up, "
            f"since {plan.why_more}. Start the others, or if there are none set "
            f"HABITUS_REPLICATION_FACTOR={len(plan.live)}.",
        )
    shape = f"HABITUS_PARTITIONS ({plan.partitions}) and HABITUS_REPLICATION_FACTOR ({plan.copies})"
    return (f"Set {shape} to what the cluster allows.",)


def _about_size(plan: TopicPlan, taken: int) -> tuple[str, ...]:
    if not taken:
        return (f"Have the host allow {SIZE} of 1 MiB or more, and set HABITUS_MAX_RECORD_BYTES.",)
    wanted = [f"HABITUS_MAX_RECORD_BYTES={taken}"]
    if plan.settings.max_event_bytes > taken // 2:
        wanted.append(f"HABITUS_MAX_EVENT_BYTES={taken // 2}")
    cure = f"It takes records of {in_bytes(taken)}: give every process {listed(wanted)}."
    return cure, *(f"export {one}" for one in wanted)
