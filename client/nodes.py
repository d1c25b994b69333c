"""A decorated function in a LangGraph node, which the graph may run again or beside others."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from habitus.client import graphs
from habitus.client.calls import Call
from habitus.client.errors import SkipRemaining, Stopped, leaves, suspends
from habitus.client.execution import Execution
from habitus.client.failures import describe_failure
from habitus.client.nesting import Duplicate
from habitus.client.questions import Answer, Question
from habitus.client.runs import current_run
from habitus.client.serialization import comparable
from habitus.schemas.envelope import Json
from habitus.schemas.steps import Error

if TYPE_CHECKING:
    from habitus.client.client import Habitus

_HALTS = "habitus_halts"
_SPENT = "habitus_spent"


class Halts:
    """LangGraph lets the nodes beside a halted one go on, so their steps must hold back."""

    def __init__(self, node: graphs.Node | None, habitus: "Habitus") -> None:
        self._lineage = node.lineage if node else []
        run = current_run(habitus.connection) if node else None
        self._run_id = run and run.id  # a node may open runs of its own, and outlive their halts

    def note(self, halt: Stopped | SkipRemaining, *, everywhere: bool) -> None:
        if not isinstance(halt, Duplicate):
            for node in self._lineage if everywhere else self._lineage[:1]:
                vars(node.loop).setdefault(_HALTS, {}).setdefault(self._run_id, halt)

    def check(self) -> None:
        for node in self._lineage:
            noted = vars(node.loop).get(_HALTS, {}).get(self._run_id)
            escaped = (leaf for error in node.errors_beside() for leaf in leaves(error))
            for halt in (noted, *escaped):
                for kind in (Stopped, SkipRemaining):
                    if isinstance(halt, kind):
                        raise kind(*halt.args)


class NodeCall(Call):
    def __init__(self, call: Call, node: graphs.Node) -> None:
        vars(self).update(vars(call))
        self.repeated |= node.is_retried
        self._node, self._halts = node, Halts(node, call.habitus)
        self._approval: SavedApproval | None = None

    async def execute(self) -> Any:
        try:
            return await Execution(self).run()
        except (Stopped, SkipRemaining) as halt:
            # An agent that has nothing left to do hands back to the graph around it.
            self._halts.note(halt, everywhere=isinstance(halt, Stopped))
            raise

    async def ask(self, question: Question) -> Answer | None:
        if question.kind != "approval":
            return await super().ask(question)
        approval = SavedApproval(self._node, [question.step_name, comparable(question.data)])
        with approval.watching():
            answer = await super().ask(question)
        self._approval = approval if approval.index is not None else None
        return answer

    async def run(self) -> Any:
        self._halts.check()  # it may have waited for a slot or a person meanwhile
        if (approval := self._approval) is None:
            return await super().run()
        if approval.has_result:
            return approval.result()
        approval.spend()
        try:
            result = await super().run()
        except Exception as error:
            if suspends(error) or was_turned_away(self, error):
                approval.restore()
            raise
        approval.keep(result)
        return result


class SavedApproval:
    """An answer to `interrupt`, which LangGraph gives out again each time that the node runs.

    Once it is used, a record of what it bought takes its place among the node's saved answers.
    """

    def __init__(self, node: graphs.Node, about: list[str]) -> None:
        self._node, self._about = node, about
        self._configurable = node.config["configurable"]
        self._pad = self._configurable[graphs.SCRATCHPAD]
        self.index: int | None = None  # among the answers; None if no interrupt was used to ask
        self._record: Json = {}
        self._asks_again = False

    @property
    def has_result(self) -> bool:
        return "result" in self._record

    def result(self) -> Any:
        return self._node.loop.checkpointer.serde.loads_typed(tuple(self._record["result"]))

    @contextmanager
    def watching(self) -> Iterator[None]:
        pad = replace(self._pad, interrupt_counter=self._count, get_null_resume=self._new_answer)
        config = self._node.config | {"configurable": self._configurable | {graphs.SCRATCHPAD: pad}}
        token = graphs.config_variable().set(config)
        try:
            yield
        finally:
            graphs.config_variable().reset(token)
            if self._record:
                self._save(self._record)

    def spend(self) -> None:
        self._record = {_SPENT: self._pad.resume[self.index], "about": self._about}
        self._save(self._record)

    def keep(self, result: Any) -> None:
        with suppress(Exception):  # of the checkpointer, which cannot store everything
            stored = self._node.loop.checkpointer.serde.dumps_typed(result)
            self._save(self._record | {"result": list(stored)})

    def restore(self) -> None:
        self._save(self._record[_SPENT])

    def _count(self) -> int:
        """`interrupt` calls it first, and then looks for an answer at that index."""
        index: int = self._pad.interrupt_counter()
        answers = self._pad.resume
        if self.index is None:
            self.index = index
        saved = answers[index] if index < len(answers) else None
        if isinstance(saved, dict) and _SPENT in saved:
            if "result" in saved and saved["about"] == self._about and index == self.index:
                self._record, answers[index] = saved, saved[_SPENT]
            else:
                del answers[index:]
                self._asks_again = True
                self._send()
        return index

    def _new_answer(self, consume: bool = False) -> Any:
        """Nobody has seen a question that is put again, so no answer is meant for it yet."""
        is_meant = self._node.is_answered and not self._asks_again
        return self._pad.get_null_resume(consume) if is_meant else None

    def _save(self, value: Any) -> None:
        self._pad.resume[self.index] = value
        self._send()

    def _send(self) -> None:
        self._configurable["__pregel_send"]([("__resume__", list(self._pad.resume))])


def was_turned_away(call: Call, error: Exception) -> bool:
    code = None
    with suppress(Exception):  # of the step's own `code` function, which is logged elsewhere
        code = call.code_of(error)
    return Error(**describe_failure(error, code, is_write=True)).turned_away
