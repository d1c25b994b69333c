"""All that the adapter needs of LangGraph's runner and that has no public way to it."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.func import task
from langgraph.types import Command, interrupt

from habitus.client.graphs import RUNNER, SCRATCHPAD, Node
from habitus.client.sync_async import BLOCKING, Pace

T = TypeVar("T")
_PHASE = {"event", "verdict", "params", "reason", "delay_ms", "number", "result"}


class Loop:
    """One `invoke` or `stream` of the graph to which a task's config belongs."""

    def __init__(self, config: RunnableConfig) -> None:
        here, *self._around = Node(config).lineage
        self._loop = here.loop

    @property
    def can_resume(self) -> bool:
        return self._loop.checkpointer is not None

    def keep(self, key: str, value: T) -> T:
        """The first value given under that key. It lives as long as the loop."""
        kept: T = vars(self._loop).setdefault(key, value)
        return kept

    def listen(self, handler: BaseCallbackHandler) -> None:
        """To how the graph's own run ends, which no hook of a middleware is told."""
        manager = self._loop.manager
        manager.handlers = [*manager.handlers, handler]

    def has_saved(self, key: str, value: str) -> bool:
        """Whether a record of this superstep has that field."""
        saved = (one for _, _, one in self._loop.checkpoint_pending_writes)
        return any(isinstance(one, dict) and one.get(key) == value for one in saved)

    async def save_now(self, pace: Pace, key: str, value: str) -> None:
        """A task's result is saved in the background, or only when the invocation ends."""
        saver, config = self._loop.checkpointer, self._loop.checkpoint_config
        if saver is not None:
            put = saver.put_writes if pace is BLOCKING else saver.aput_writes
            await pace.call(put, config, [("habitus", {key: value})], _task_id(value))

    def has_old_journal(self, task_id: str | None) -> bool:
        """Whether version 0.1, which saved each phase bare, began this task's step."""
        saved = (value for _, _, value in self._loop.checkpoint_pending_writes)
        events = (one["event"] for one in saved if isinstance(one, dict) and one.keys() == _PHASE)
        return any(event and event["step"]["id"].endswith(f":{task_id}") for event in events)

    async def earlier_errors(self, pace: Pace) -> list[str]:
        """Those of the tasks at which the thread stood before this invocation."""
        saved = await self._checkpoint(pace, self._loop._initial_checkpoint_config)
        writes = (saved and saved.pending_writes) or ()
        return [repr(value) for _, channel, value in writes if channel == "__error__"]

    @property
    def is_resumed(self) -> bool:
        """A subgraph is given its input again, and told by the task that it runs in."""
        if self._around and self._around[0].task.config["configurable"].get("__pregel_resuming"):
            return True
        return self._loop.input is None or isinstance(self._loop.input, Command)

    @property
    def is_done(self) -> bool:
        return bool(self._loop.status == "done")

    def finish(self) -> None:
        """End the invocation after this superstep, wherever the graph's edges lead."""

        def tick() -> bool:
            self._loop.status = "done"
            return False

        self._loop.tick = tick

    def save(self, key: str, value: str) -> None:
        """With this superstep's writes, whenever the checkpointer gets those."""
        self._loop.put_writes(_task_id(value), [("habitus", {key: value})])

    async def look_back(self, pace: Pace, key: str) -> tuple[str | None, list[set[str]]]:
        """What was last saved under that key before this invocation, since the input before it.

        Also the channels that were written at each checkpoint on the way there, newest first.
        """
        config, step = self._loop._initial_checkpoint_config, None
        channels: list[set[str]] = []
        while config is not None and (saved := await self._checkpoint(pace, config)):
            if step not in (None, saved.metadata.get("step")):  # those between were not kept
                break
            writes = saved.pending_writes or ()
            channels.append({channel for _, channel, _ in writes})
            for _, channel, value in writes:
                if channel == "habitus" and key in value:
                    return value[key], channels
            if saved.metadata.get("source") == "input":
                break
            config, step = saved.parent_config, saved.metadata.get("step", 0) - 1
        return None, channels

    async def _checkpoint(self, pace: Pace, config: RunnableConfig) -> Any:
        saver = self._loop.checkpointer
        return saver.get_tuple(config) if pace is BLOCKING else await saver.aget_tuple(config)


def _task_id(value: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, value))


def numbered(config: RunnableConfig, number: int) -> RunnableConfig:
    """Tasks are known by the order in which they begin, which threads would leave to chance."""
    node = Node(config)
    own = node.task.config["configurable"]
    pad = replace(own[SCRATCHPAD], call_counter=lambda: number)
    task = replace(node.task, config=node.task.config | {"configurable": own | {SCRATCHPAD: pad}})
    runner = partial(node.runner.func, lambda: task, **node.runner.keywords)
    return {**config, "configurable": config["configurable"] | {RUNNER: runner}}


async def run_as_task(pace: Pace, config: RunnableConfig, function: Callable[[], Any]) -> Any:
    """What the checkpoint holds for this task, or else the function's result, which is saved.

    The task runs in its caller's place. In the graph's pool it would wait for a place that its
    caller may be holding.
    """
    started: list[asyncio.Task[Any]] = []

    def submit(run: Callable[..., Any], *args: Any, **given: Any) -> Any:
        kwargs = {name: value for name, value in given.items() if not name.startswith("__")}
        if inspect.iscoroutinefunction(run):
            started.append(asyncio.create_task(run(*args, **kwargs)))
            return started[-1]
        future: Future[Any] = Future()
        try:
            future.set_result(run(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)
        return future

    runner = partial(config["configurable"][RUNNER], submit=lambda: submit)
    as_task: Any = task(name="habitus")
    future = _within(config, {RUNNER: runner}, as_task(function))
    if pace is BLOCKING:
        return future.result()
    try:
        return await future
    except asyncio.CancelledError:
        for child in started:  # it may have something to save
            await asyncio.wait([child])
        raise


def count_answers(config: RunnableConfig) -> int:
    """How many of this task's interrupts have been answered."""
    return len(config["configurable"][SCRATCHPAD].resume)


def ask(config: RunnableConfig, shown: Any, *, skip: int, is_new: bool, is_repeat: bool) -> Any:
    """`interrupt`, which by itself takes the next answer, whatever question that was given to.

    The first `skip` answers are to interrupts that a replay leaves out. A question that `is_new`
    has not been seen, so an answer that names no interrupt is not for it. If it also `is_repeat`,
    nor is the earlier question's answer that is sent once more.
    """
    pad = config["configurable"][SCRATCHPAD]
    if not Node(config).is_answered:
        pad = replace(pad, get_null_resume=lambda consume: None)
    while True:
        index = pad.interrupt_counter()
        own = replace(pad, interrupt_counter=partial(int, index))
        if is_new and index >= skip:
            resume = pad.resume[:index] if is_repeat else pad.resume
            own = replace(own, resume=resume, get_null_resume=lambda consume: None)
        answer = _within(config, {SCRATCHPAD: own}, partial(interrupt, shown))
        if index >= skip:
            return answer


def _within(config: RunnableConfig, changes: dict[str, Any], function: Callable[[], T]) -> T:
    context = copy_context()
    changed = config | {"configurable": config["configurable"] | changes}
    context.run(var_child_runnable_config.set, changed)
    return context.run(function)
