"""Backtests "approve claims under 50" on the supervisors' decisions of a real log.

    python benchmarks/backtest_claims.py DomesticDeclarations.xes.gz

The log is BPI Challenge 2020, Domestic Declarations, by Boudewijn van Dongen
(doi 10.4121/uuid:52fb97d4-4588-43c9-9d04-3604d4613b51). Each decision of a supervisor becomes an
approval step and its answer. The figures are those that `habitus backtest` prints; a plain count
over the log must agree with them.
"""

import gzip
import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from xml.etree.ElementTree import iterparse

RULE = Path(__file__).parents[1] / "examples" / "rules" / "small-claims.yaml"
CHOICES = {
    "Declaration FINAL_APPROVED by SUPERVISOR": "approve",
    "Declaration REJECTED by SUPERVISOR": "reject",
}


def attributes(element):
    return {child.get("key"): child.get("value") for child in element}


def decisions(path, choices=CHOICES):
    """(time, claim, amount, choice) for each decision."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        for _, element in iterparse(file):
            if element.tag.endswith("trace"):
                claim = attributes(element)
                for event in map(attributes, element):
                    if choice := choices.get(event.get("concept:name")):
                        time = datetime.fromisoformat(event["time:timestamp"])
                        yield time, claim["concept:name"], float(claim["Amount"]), choice
                element.clear()


def events(decided):
    step = {"id": "approve_claim", "type": "human_approval", "bound_by": "amount"}
    for number, (time, claim, amount, choice) in enumerate(decided):
        shared = {"user_id": "supervisor", "uow_id": claim, "time": time.isoformat()}
        asked = {"id": f"q{number}", "type": "step-started", "data": {"amount": amount}}
        answer = {"id": f"a{number}", "type": "decision-made", "choice": choice}
        yield shared | asked | {"step": step}
        yield shared | answer | {"request_id": asked["id"]}


def main(path):
    decided = sorted(decisions(path))
    done = subprocess.run(
        [sys.executable, "-m", "habitus.cli", "backtest", RULE, "--events", "-", "--json"],
        input="".join(json.dumps(event) + "\n" for event in events(decided)).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    report = json.loads(done.stdout)
    spared, wrong = report["questions_spared"], report["approved_but_rejected"]
    small = [(claim, choice) for _, claim, amount, choice in decided if amount < 50]
    rejected = [claim for claim, choice in small if choice == "reject"]
    if (spared, wrong) != (len(small), len(rejected)):
        sys.exit(f"habitus: {spared} and {wrong}; a plain count: {len(small)} and {len(rejected)}")
    print(f"decisions: {len(decided)}, rejections: {sum(d[3] == 'reject' for d in decided)}")
    print(f"questions spared: {spared} ({spared / len(decided):.1%})")
    print(f"approved though a person rejected: {wrong} ({wrong / spared:.1%} of those spared)")
    print(f"distinct claims among those: {len(set(rejected))}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
