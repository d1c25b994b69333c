"""Prints what flows did whose tasks run in other processes, as JSON. It needs a real habitus."""

import json
import sys
from pathlib import Path

from prefect import flow, task
from prefect.task_runners import ProcessPoolTaskRunner

from habitus.client import Habitus, Step
from habitus.client.prefect import HabitusAdapter
from tests.support.clients import Busy
from tests.support.prefect_stage import shown

habitus = HabitusAdapter(
    Habitus("prefect-processes"), steps={"bank_pay": Step("bank", "pay", effect="write")}
)
IN_A_PROCESS = ProcessPoolTaskRunner(max_workers=1)


def note(log, line):
    with Path(log).open("a") as file:
        print(line, file=file)


@habitus.task
@task
async def stock_check(log, number):
    note(log, f"check {number}")
    return number * 10


@habitus.task
@task
def bank_pay(log):
    note(log, "pay")


@habitus.task
@task
def shop_settle(log):
    bank_pay.submit(log).result()
    raise Busy


@habitus.flow
@flow(task_runner=IN_A_PROCESS)
def stopped(log):
    shop_settle(log, return_state=True)
    stock_check.submit(log, 2).wait()
    bank_pay(log, return_state=True)
    bank_pay.with_options(retries=1).submit(log).wait()


@habitus.flow
@flow(task_runner=IN_A_PROCESS)
def skipped(log):
    first = stock_check.submit(log, 1)
    first.wait()
    skip = stock_check.submit(log, 3)
    return [first, skip, stock_check.submit(log, 4, wait_for=[skip])]


if __name__ == "__main__":
    states = [one(sys.argv[1], return_state=True) for one in (stopped, skipped)]
    print(json.dumps([[state.name, shown(state)] for state in states]))
