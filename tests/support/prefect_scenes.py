"""Prints what flows did, as JSON. A program, because importing Prefect reconfigures logging."""

import asyncio
import io
import json
import logging
import os
import pickle
import sys
import traceback

import cloudpickle
from prefect import flow, task
from prefect.context import SyncClientContext
from prefect.tasks import task_input_hash

from habitus.client import Habitus, Step
from habitus.client.prefect import HabitusAdapter
from habitus.testing import LocalHabitus
from tests.support import (
    prefect_gate,
    prefect_halts,
    prefect_reports,
    prefect_results,
    prefect_retries,
)
from tests.support.clients import Busy, Flaky, Limited, retry, rule, stopped_habitus
from tests.support.following import STOP, Following


def play(flaky, *rules, adapted=True, away=False, step=None, **options):
    with LocalHabitus(ask=lambda question: "reject") as habitus:
        adapter = HabitusAdapter(habitus, steps={"mail_send": step})
        send = task(name="mail_send", **options)(lambda: flaky())
        send = adapter.task(send) if adapted else send
        mailing = flow(name="mailing")(lambda: send.submit().result())
        mailing = adapter.flow(mailing) if adapted else mailing
        for one in rules:
            habitus.save_rule(one)
        if away:
            with habitus.away():
                state = mailing(return_state=True)
        else:
            state = mailing(return_state=True)
        outcome = [state.name, repr(state.result(raise_on_failure=False)), flaky.calls]
        endings = [event["status"] for event in habitus.events("uow-completed")]
        return {"outcome": outcome, "verdicts": habitus.verdicts(), "endings": endings}


def compared(*errors, **options):
    return [
        play(Flaky(*errors), retry(), adapted=adapted, away=True, **options)["outcome"]
        for adapted in (True, False)
    ]


def decided_in_the_client():
    with Following() as habitus:
        habitus.save_rule(STOP)
        habitus.warm_up()
        adapter = HabitusAdapter(habitus)
        search, send = (adapter.task(task(name=n)(lambda: 1)) for n in ("crm_search", "mail_send"))
        state = adapter.flow(flow(name="mailing")(lambda: (search(), send())))(return_state=True)
        return [state.name, habitus.verdicts()[2:], habitus.source.asked]


def in_async_code():
    with LocalHabitus() as habitus:
        habitus.save_rule(retry())
        adapter, flaky = HabitusAdapter(habitus), Flaky(Busy())

        @adapter.task
        @task
        async def mail_send(to, *, subject="hello"):
            return f"{subject} {to}: {flaky()}"

        @adapter.flow
        @flow
        async def mailing(to: str):
            return await mail_send(to)

        return [asyncio.run(mailing("ada")), habitus.events("step-started")[0]["data"]]


def pickled():
    with stopped_habitus() as url, Habitus("ada", api_url=url) as habitus:
        double = HabitusAdapter(habitus).task(task(name="sums_double")(lambda number: number * 2))
        return pickle.loads(cloudpickle.dumps(double))(21)


def with_no_adapter():
    with LocalHabitus() as habitus:
        habitus.save_rule(retry(max_attempts=2))
        flaky, keyed = Flaky(*[Busy()] * 99), task(cache_key_fn=task_input_hash)
        busy = task(retries=2)(habitus.step("mail", "send")(lambda: flaky()))
        step = habitus.step("sums", "of")
        double, square = keyed(step(lambda n: n + n)), keyed(step(lambda n: n * n))
        results = flow(name="plain")(lambda: [double(3), square(3), busy(return_state=True).name])()
        return [*results, flaky.calls]


def guided():
    with LocalHabitus() as habitus:
        adapter = HabitusAdapter(habitus, scope=lambda run: {"attributes": run.parameters})
        send = adapter.task(task(name="mail_send")(lambda: None))

        @adapter.flow
        @flow
        def mailing(size):
            told = adapter.current_run().guidance()
            send()
            return [one.step for one in told.next]

        told = [mailing("large"), mailing("large")]
        return [*told, habitus.events("uow-checked-out")[0]["attributes"], adapter.current_run()]


def with_a_key(key):
    bank, handler = Flaky(Limited()), logging.StreamHandler(logged := io.StringIO())
    logging.getLogger("habitus.client").addHandler(handler)
    where = {"api_url": os.environ["LOCKED_URL"], "api_key": key, "deadline_seconds": 30}
    with Habitus("ada", ask=lambda question: "approve", **where) as habitus:
        adapter = HabitusAdapter(habitus, steps={"bank_pay": Step("bank", "pay", approval=True)})
        pay = adapter.task(task(name="bank_pay")(lambda: bank()))
        state = adapter.flow(flow(name="paying")(lambda: pay()))(return_state=True)
        logging.getLogger("habitus.client").removeHandler(handler)
        return state.name, bank.calls, habitus.health().refused, logged.getvalue()


SCENES = {
    "guided": guided,
    "no adapter": with_no_adapter,
    "own retries": lambda: compared(Busy(), retries=1),
    "own condition": lambda: compared(Busy(), retries=1, retry_condition_fn=lambda *_: False),
    "both retry": lambda: play(Flaky(*[Busy()] * 9), retry(max_attempts=2), retries=1),
    "rejected": lambda: play(Flaky(), step=Step("mail", "send", approval=True), retries=2),
    "skip remaining": lambda: play(Flaky(), rule("conditional_skip", "*", "skip_remaining")),
    "decided in the client": decided_in_the_client,
    "async": in_async_code,
    "pickled": pickled,
    "an engine's key": lambda: with_a_key(os.environ["LOCKED_KEY"]),
    "a wrong key": lambda: with_a_key(os.environ["LOCKED_KEY"][:-4] + "0000"),
    **prefect_gate.SCENES,
    **prefect_halts.SCENES,
    **prefect_reports.SCENES,
    **prefect_results.SCENES,
    **prefect_retries.SCENES,
}


def outcome_of(scene):
    """A scene that raises fails its own test, and no other."""
    try:
        return scene()
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    with SyncClientContext.get_or_create():  # which spares each flow a client of its own
        print(json.dumps({name: outcome_of(SCENES[name]) for name in sys.argv[1:] or SCENES}))
