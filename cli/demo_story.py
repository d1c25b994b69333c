"""The demo's story. But for the outage, every answer that it prints has come back through Kafka."""

import math
from itertools import count
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from habitus.cli.demo_outage import tell_outage
from habitus.schemas.envelope import Json
from habitus.service.session import Session

_ROLE = "buyer"
_TEAM = ("Ines", "Kofi", "Mei", "Omar", "Tess")
_HABIT = ("quote", "order", "pay")
_COLUMN = 46


async def tell(session: Session, outage_file: Path) -> None:
    stage = _Stage(session)
    for scene in (_asked_once, _rate_limited, _habit_spreads, _habit_fails, _two_must_approve):
        await scene(stage)
    stage.scene("An outage costs no run (in simulated time)")
    for what, answer in tell_outage(outage_file):
        stage.say(what, answer)


class _Stage:
    def __init__(self, session: Session) -> None:
        self._session, self._runs, self._scenes = session, count(1), count(1)
        self._console = Console(highlight=False, soft_wrap=True)

    def scene(self, title: str) -> None:
        number = next(self._scenes)
        self._console.print(Text(f"{chr(10) * (number > 1)}{number}. {title}", style="bold"))

    def say(self, what: str, answer: str) -> None:
        left = f"   {what}".ljust(_COLUMN)
        self._console.print(Text.assemble(left, ("-> ", "dim"), (answer, "cyan")))

    def new_run(self) -> str:
        return f"run-{next(self._runs)}"

    async def send(self, event_type: str, user: str, **fields: Any) -> list[Json]:
        return await self._session.write({"type": event_type, "user_id": user, **fields})

    async def show(self, what: str, event_type: str, user: str, **fields: Any) -> list[Json]:
        outputs = await self.send(event_type, user, **fields)
        for line, answer in enumerate(_narrate(outputs)):
            self.say(what if line == 0 else "", answer)
        return outputs

    async def work(self, what: str, user: str, steps: tuple[str, ...], **ending: Any) -> None:
        run = {"uow_id": self.new_run(), "role_id": _ROLE}
        for step in steps:
            await self.send("step-started", user, step={"id": step}, **run)
        await self.show(what, "uow-completed", user, **run, **ending)

    async def check_out(self, what: str, user: str) -> list[str]:
        run = {"uow_id": self.new_run(), "role_id": _ROLE}
        (view,) = await self.show(what, "uow-checked-out", user, **run)
        return list(view["memory"])


async def _asked_once(stage: _Stage) -> None:
    stage.scene("A question is asked once")
    step = {"id": "s1", "plugin": "mail", "action": "search"}
    empty = {"step": step, "data": {"invoices": []}, "expects": ["invoices"]}
    outputs = await stage.show(
        "Ines's mail search finds no invoices",
        "step-started",
        "Ines",
        uow_id=stage.new_run(),
        **empty,
    )
    request_id = outputs[-1]["request_id"]
    await stage.show(
        'She answers "continue"', "decision-made", "Ines", request_id=request_id, choice="continue"
    )
    await stage.show(
        "Her next run finds none either", "step-started", "Ines", uow_id=stage.new_run(), **empty
    )


async def _rate_limited(stage: _Stage) -> None:
    stage.scene("Three 429s become a retry rule")
    failure = {"step": {"id": "s1", "plugin": "erp", "action": "post"}, "error": {"code": "429"}}
    run = ""
    for what in ("The ERP turns Kofi's run away with a 429", "And his next run", "And a third"):
        run = stage.new_run()
        await stage.show(what, "step-failed", "Kofi", uow_id=run, **failure)
    await stage.show("The retry gets a 429 too", "step-failed", "Kofi", uow_id=run, **failure)


async def _habit_spreads(stage: _Stage) -> None:
    stage.scene("Five buyers' habit becomes the role's")
    for buyer in _TEAM:
        await stage.work(
            f"{buyer} completes {', '.join(_HABIT)}", buyer, _HABIT, status="COMPLETED"
        )


async def _habit_fails(stage: _Stage) -> None:
    keys = await stage.check_out("Noor, a new buyer, picks up work", "Noor")
    stage.scene("One bad outcome quarantines it everywhere")
    await stage.work(
        "Noor follows it, and pays a fake supplier",
        "Noor",
        _HABIT,
        status="FAILED",
        remediation=True,
        used_memory=keys,
    )
    await stage.check_out("Mei picks up her next piece of work", "Mei")


async def _two_must_approve(stage: _Stage) -> None:
    stage.scene("A large payment needs two other people")
    large = {"field": "amount", "operator": ">", "value": 10_000}
    terms = {"approvers": ["Kofi", "Mei", "Omar"], "quorum": 2, "show": ["amount", "payee"]}
    guard = {
        "id": "large-payments",
        "name": "Large payments",
        "scope": "tenant",
        "enforced": True,
        "rule_type": "require_approval",
        "trigger_condition": {"step_pattern": "bank_pay", "data_pattern": large},
        "action": {"type": "ask", "params": terms},
    }
    await stage.show("An admin guards payments over 10,000", "rule-saved", "admin", rule=guard)
    outputs = await stage.show(
        "Kofi's run is about to pay 48,000",
        "step-started",
        "Kofi",
        uow_id=stage.new_run(),
        step={"id": "s1", "plugin": "bank", "action": "pay"},
        data={"amount": 48_000, "payee": "Fabrikam"},
    )
    yes = {"request_id": outputs[-1]["request_id"], "choice": "approve"}
    for person in ("Mei", "Omar"):
        caused = await stage.send("decision-made", "Kofi", decided_by=person, **yes)
        stage.say(f"{person} approves", _narrate(caused)[0] if caused else "it goes on waiting")


def _narrate(outputs: list[Json]) -> list[str]:
    lines = [line for output in outputs if (line := _line(output))]
    if hidden := [output for output in outputs if output.get("change") == "quarantined"]:
        playbooks = sum(output["context_type"] == "ACTOR" for output in hidden)
        blueprint = " and the blueprint" if playbooks < len(hidden) else ""
        lines.append(f"quarantined in {playbooks} playbooks{blueprint}")
    if told := [output["user_id"] for output in outputs if output["type"] == "notification"]:
        lines.append(f"notified {', '.join(told)}")
    return lines or ["nothing new"]


def _line(output: Json) -> str | None:
    match output:
        case {"type": "rule-command", "verdict": "retry", "delay_ms": delay}:
            backoff = 2 ** int(math.log2(delay / 1000))  # its jitter adds up to half
            return f"retry in {backoff:g} to {1.5 * backoff:g} s"
        case {"type": "rule-command", "verdict": verdict, "params": {"decided_by": people}}:
            return f"{verdict}, on record as by {' and '.join(people)}"
        case {"type": "decision-request", "approvers": people, "shown": shown}:
            return f"{' and '.join(people)} are shown {', '.join(map(str, shown.values()))}"
        case {"type": "rule-command", "verdict": verdict, "rule_id": rule_id}:
            return f"{verdict}{', by that rule' if rule_id else ''}"
        case {"type": "decision-request", "title": title}:
            return f'"{title}"'
        case {"type": "rule-changed", "change": change, "rule": rule}:
            return f"rule {change}: {rule['name']}"
        case {"change": "harvested", "key": key, "context_id": actor}:
            return f"harvested for {actor}: {key}"
        case {"change": "promoted", "role_id": role}:
            return f"promoted to every {role}"
        case {"type": "memory-view", "memory": memory}:
            shown = [f"{key} (confidence {e['confidence_score']:.2f})" for key, e in memory.items()]
            return f"is shown {', '.join(shown) or 'nothing'}"
    return None
