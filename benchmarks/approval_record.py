"""Reading approvals as their number grows: a page, searches, an export and an inbox.

python -m benchmarks.approval_record [RECORDS ...]

It fills a file, and a database of its own on services that it starts. A tenth of the records are
open, and wait for others than the approver whose inbox of 20 is read.
"""

import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import asyncpg

from habitus.api.console.cards import count_needing
from habitus.memory.kernel.tables import encode
from habitus.memory.rules.approvals import queries
from habitus.memory.rules.approvals.queries import ApprovalFilter
from habitus.memory.rules.approvals.records import (
    APPROVAL_RECORDS,
    AWAITED,
    Answer,
    Approval,
    Awaited,
)
from habitus.memory.rules.approvals.terms import CitedRule, Terms
from habitus.memory.rules.questions import QUESTIONS, Question
from habitus.schemas.ids import derive
from habitus.service.approval_exports import export
from tests.support.deployment import Deployment, run
from tests.support.embedded import FileDeployment
from tests.support.services import running_services

START = 1_770_000_000_000
SEARCHES = {
    "newest 100": ApprovalFilter(),
    "one user's": ApprovalFilter(user_id="user7"),
    "an old hour's": ApprovalFilter(since=START, until=START + 3_600_000),
    "a person never asked": ApprovalFilter(person="nobody"),
    "a text in none": ApprovalFilter(text="nothing"),
}


def rows(numbers):
    for n in numbers:
        user, request, at = f"user{n % 500}", derive(str(n)), START + n * 30_000
        is_open = n % 10 == 0
        people = ["bo" if is_open and n < 200 else f"clerk{n % 49}", "cy"]
        terms = Terms(approvers=people, quorum=2, rule=CitedRule(key="g", id="g", version=1))
        step = {"request_id": request, "uow_id": request, "step_id": "pay", "step_name": "pay"}
        approval = Approval(
            id=f"{at:014}{request[:12]}",
            event_id=request,
            terms=terms,
            asked_at=at,
            closes_at=at,
            **step,
        )
        found = [(APPROVAL_RECORDS, request, approval.id, approval)]
        if is_open:
            lead = Awaited(approval_id=approval.id, request_id=request)
            question = Question(kind="approval", asked_at=at, approval_id=approval.id, **step)
            found += [(AWAITED, person, approval.id, lead) for person in people]
            found.append((QUESTIONS, "", request, question))
        else:
            approval.outcome, approval.closed_at = "approved", at
            approval.answers = [
                Answer(by=p, choice="approve", at=at, comment="Fine") for p in people
            ]
        for table, group, key, record in found:
            yield "default", table.kind, user, group, key, "user/0", None, encode(record).decode()


def fill_file(deployment, numbers):
    with closing(sqlite3.connect(deployment.path)) as connection, connection:
        connection.executemany("INSERT INTO state VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows(numbers))


def fill_postgres(deployment, numbers):
    async def fill():
        connection = await asyncpg.connect(deployment.settings.postgres_url)
        await connection.copy_records_to_table("state", records=rows(numbers))
        await connection.execute("ANALYZE state")
        await connection.close()

    run(fill())


async def milliseconds(work, times):
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await work()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken) * 1000


async def measure(session):
    async def read_export():
        return sum([len(part) async for part in export(session, ApprovalFilter(), "csv")])

    reads = {n: partial(queries.list_approvals, wanted=w, limit=100) for n, w in SEARCHES.items()}
    reads["inbox"] = partial(queries.inbox, person="bo")
    reads["badge"] = partial(count_needing, person="bo")
    assert len(await session.read(reads["inbox"])) == 20
    taken = {
        # Postgres changes to a plan for any values after five runs.
        name: await milliseconds(partial(session.read, query), 3 if "text" in name else 13)
        for name, query in reads.items()
    }
    return taken | {"CSV export": await milliseconds(read_export, 1)}


def report(name, deployment, fill, sizes):
    deployment.read(lambda reader: reader.counts(AWAITED))  # which makes a file
    for before, size in zip([0, *sizes], sizes, strict=False):
        fill(deployment, range(before, size))
        taken = deployment.connected(measure)
        print(f"{name}, {size} records:", "; ".join(f"{n} {ms:.1f} ms" for n, ms in taken.items()))


def main():
    sizes = sorted(map(int, sys.argv[1:])) or [2000, 200_000]
    with tempfile.TemporaryDirectory() as folder:
        report("SQLite", FileDeployment(Path(folder)), fill_file, sizes)
        with running_services() as services, Deployment(services, Path(folder)) as deployment:
            report("Postgres", deployment, fill_postgres, sizes)


if __name__ == "__main__":
    main()
