"""A fleet in an outage, with workers killed. It exits with 1 if it finds a problem.

python -m tests.faults.fleet --clients 200
"""

import argparse
import asyncio
import json
import shutil
import sys
from pathlib import Path

from tests.faults.__main__ import positive, say
from tests.faults.fleet.trial import Options, play
from tests.support.services import running_services

_MEANINGS = {
    "clients": "each with a user of its own",
    "limit": "calls at once, under the shared limit",
    "hidden": "calls a second that the vendor takes",
    "rate": "runs a second, while none waits",
    "seconds": "before the outage, and from then to the first kill",
}


def main():
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__.split("\n")[0])
    for name, meaning in _MEANINGS.items():
        default = getattr(Options, name)
        parser.add_argument(f"--{name}", type=positive, default=default, help=meaning)
    parser.add_argument("--without-limit", dest="enforce", action="store_false", help="must fail")
    options = Options(**vars(parser.parse_args()))
    folder = Path("build", "faults", "fleet").absolute()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with running_services() as services:
        report = asyncio.run(play(services, folder, options, say))
    if "429" not in report["calls"]:
        report["problems"].append("the vendor's limit was never reached: lower --hidden")
    if report["most_at_once"] < options.limit:
        report["problems"].append("the shared limit was never reached: lower --limit")
    (folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")
    for name, value in report.items():
        say(f"{name}: {value}")
    say(f"{'FAILED' if report['problems'] else 'passed'}: see {folder / 'report.json'}")
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
