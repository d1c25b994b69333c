"""How soon a webhook's receiver has every open question, once its wrong secret is mended.

    python -m benchmarks.wrong_secret MINUTES

It runs in real time, on a file with the default settings. The worker is killed halfway.
"""

import sys
import tempfile
import time
from pathlib import Path

import orjson

from habitus.drivers.embedded.writer import Writer
from habitus.storage.sqlite.file import SqliteFile
from tests.support.embedded import FileDeployment, Written
from tests.support.receiver import KEY, receiving

USERS, SECONDS_BETWEEN, PATIENCE_SECONDS = 25, 3, 300


def ask_for(story, seconds):
    """Returns the questions that stay open. Every seventh is answered at once."""
    still_open, until = [], time.monotonic() + seconds
    while time.monotonic() < until:
        number = len(story.events)
        user = f"user{number % USERS}"
        asked = story.started("bank.pay", user_id=user, data={"amount": number}, time=None)
        if number % 7:
            still_open.append(asked.one("decision-request"))
        else:
            story.answer(asked, "approve", decided_by="bo", time=None)
        time.sleep(SECONDS_BETWEEN)
    return still_open


def by_user(questions):
    return sorted(questions, key=lambda question: question["user_id"])


def main(minutes, folder):
    with FileDeployment(folder, clock_enabled=True) as habitus, receiving() as receiver:
        story = Written(Writer(SqliteFile(habitus.path), habitus.settings))
        terms = {"approvers": ["bo", "cy"], "show": ["amount"]}
        story.rule("guard", "require_approval", {}, "ask", terms, scope="tenant")
        receiver.key, still_open = b"wrong" * 5, []
        worker = habitus.start_worker(**receiver.variables())
        still_open += ask_for(story, 30 * minutes)
        worker.kill()
        worker.wait()
        habitus.start_worker(**receiver.variables())
        still_open += ask_for(story, 30 * minutes)

        refused, receiver.key, mended = len(receiver.calls), KEY, time.monotonic()
        while len(receiver.taken) < len(still_open):
            if time.monotonic() - mended > PATIENCE_SECONDS:
                break
            time.sleep(0.1)
        took = time.monotonic() - mended
        got = [orjson.loads(call.body) for call in receiver.taken]
    is_whole = by_user(got) == by_user(still_open)
    print(f"{refused:,} requests were refused, and {len(still_open):,} questions are open.")
    print(f"{len(got):,} arrived within {took:.1f} s. Each once, whole and in order: {is_whole}")
    return is_whole


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(float(sys.argv[1]), Path(folder)))
