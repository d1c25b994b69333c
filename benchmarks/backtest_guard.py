"""Backtests "two people approve a payment over 500" on the payments of a real log.

    python benchmarks/backtest_guard.py DomesticDeclarations.xes.gz

The log is BPI Challenge 2020, Domestic Declarations, by Boudewijn van Dongen
(doi 10.4121/uuid:52fb97d4-4588-43c9-9d04-3604d4613b51). Each payment becomes a step with no mark,
and its completion. The log names no people, so the approvers are made up. The figures are those
that `habitus backtest` prints; a plain count over the log must agree with them.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC
from pathlib import Path

from backtest_claims import decisions

LIMIT = 500
GUARD = {
    "id": "large-claims",
    "scope": "tenant",
    "rule_type": "require_approval",
    "trigger_condition": {
        "step_pattern": "pay_claim",
        "data_pattern": {"field": "amount", "operator": ">", "value": LIMIT},
    },
    "action": {"type": "ask", "params": {"approvers": ["bo", "cy", "di"], "quorum": 2}},
}


def events(payments):
    for number, (time, claim, amount, _) in enumerate(payments):
        shared = {"user_id": "system", "uow_id": claim, "time": time.isoformat()}
        shared["step"] = {"id": "pay_claim"}
        yield shared | {"id": f"s{number}", "type": "step-started", "data": {"amount": amount}}
        yield shared | {"id": f"c{number}", "type": "step-completed"}


def main(path):
    payments = sorted(decisions(path, {"Payment Handled": "paid"}))
    with tempfile.TemporaryDirectory() as folder:
        (rule := Path(folder, "guard.json")).write_text(json.dumps(GUARD))
        done = subprocess.run(
            [sys.executable, "-m", "habitus.cli", "backtest", rule, "--events", "-", "--json"],
            input="".join(json.dumps(event) + "\n" for event in events(payments)).encode(),
            stdout=subprocess.PIPE,
            check=True,
        )
    report = json.loads(done.stdout)
    (tried,) = report["guards"]
    days = Counter(time.astimezone(UTC).date() for time, _, amount, _ in payments if amount > LIMIT)
    found = tried["questions"], tried["busiest_day"]["questions"]
    if found != (counted := (days.total(), max(days.values()))):
        sys.exit(f"habitus: {found}; a plain count: {counted}")
    print(f"payments: {len(payments)}, in {report['span']['days']:.0f} days")
    print(f"questions: {found[0]}, {tried['per_day']} a day, and {found[1]} on the busiest day")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
