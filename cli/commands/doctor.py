"""`habitus doctor`."""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from habitus.cli.connection import JsonOption
from habitus.cli.findings_text import print_findings, verdict
from habitus.cli.memory_text import printable
from habitus.cli.printing import print_json
from habitus.schemas.settings import load_settings

app = typer.Typer()
_CLOCKS = "Read each broker's clock by writing one empty record to the receipts topic."


@app.command()
def doctor(
    may_write: Annotated[bool, typer.Option("--broker-clocks", help=_CLOCKS)] = False,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=600, help="Seconds to wait for one answer.")
    ] = 5,
    as_json: JsonOption = False,
) -> None:
    """Check Kafka, Postgres and Redis, and print a cure for each finding. Exits 1 on a fault."""
    from habitus.cli.diagnostics import silence_libraries
    from habitus.drivers.doctor.examination import examine
    from habitus.drivers.doctor.visit import Visit

    silence_libraries()
    sections = asyncio.run(examine(Visit(load_settings(), timeout, may_write)))
    findings = [finding for section in sections for finding in section.findings]
    is_sound = all(finding.level != "fault" for finding in findings)
    if as_json:
        listed = [
            {"service": section.service.lower(), **asdict(finding)}
            for section in sections
            for finding in section.findings
        ]
        print_json({"sound": is_sound, "findings": listed})
    else:
        for name, address, own in sections:
            typer.echo(typer.style(name, bold=True) + printable(f" at {address}" * bool(address)))
            print_findings(own)
            if not own[-1].commands:
                print()
        print(verdict(findings))
    raise typer.Exit(0 if is_sound else 1)
