"""`habitus rules import`, `check` and `export`."""

import sys
from typing import Annotated, Literal

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import counted, show
from habitus.cli.printing import print_json
from habitus.cli.rules import text as rule_text
from habitus.cli.rules.files import read_rules
from habitus.cli.rules.options import User
from habitus.memory.rules.transfer import export_rules
from habitus.schemas.settings import Settings, from_environment
from habitus.service import rules as ruling

app = typer.Typer()

File = Annotated[str, typer.Argument(help="YAML or JSON; - is standard input.")]
_CONFLICTS_SHOWN = 20


@app.command("import")
def import_rules(
    file: File, user: User, as_json: JsonOption = False, tenant: TenantOption = "default"
) -> None:
    """Check every rule of a file, and then save them all. The user's other rules stay."""
    rules = read_rules(file, from_environment(Settings))
    report = connected(tenant, lambda session: ruling.import_rules(session, user, rules))
    if as_json:
        print_json(report)
    else:
        conflicts = report["conflicts"]
        show([f"{report['created']} created, {report['updated']} updated."])
        show(rule_text.conflict(found["id"], found) for found in conflicts[:_CONFLICTS_SHOWN])
        if len(conflicts) > _CONFLICTS_SHOWN:
            show([f"{len(conflicts) - _CONFLICTS_SHOWN} more conflicts; --json lists them."])
        show(f"Rule {rule['id']} was refused: {rule['detail']}" for rule in report["refused"])
    if report["refused"]:
        raise typer.Exit(1)


@app.command()
def check(file: File, as_json: JsonOption = False) -> None:
    """Check a file of rules, with no services."""
    rules = read_rules(file, from_environment(Settings))
    if as_json:
        print_json(rules)
    else:
        print(f"{counted(len(rules), 'rule')}, and no faults.")


@app.command()
def export(
    user: User,
    form: Annotated[Literal["yaml", "json"], typer.Option("--format")] = "yaml",
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Print a user's rules, in a form that `import` reads."""
    document = connected(tenant, lambda session: session.read(lambda r: export_rules(r, user)))
    if as_json or form == "json":
        print_json(document)
    else:
        sys.stdout.buffer.write(rule_text.as_yaml(document).encode())
