"""`habitus rules import`, `check` and `export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.memory_text import counted, show
from habitus.cli.printing import print_json
from habitus.cli.rules import text as rule_text
from habitus.cli.rules.files import read_folder, read_rules
from habitus.cli.rules.options import (
    FolderUser,
    RoleOption,
    ScopeOption,
    User,
    named_book,
    owned,
    shared_book,
)
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.rules.transfer import check_room_in, export_rules
from habitus.schemas.envelope import Json
from habitus.schemas.rules import ADMIN
from habitus.schemas.settings import Settings, from_environment
from habitus.service import rules as ruling
from habitus.service.session import Session

app = typer.Typer()

File = Annotated[str, typer.Argument(help="YAML or JSON; - is standard input.")]
_CONFLICTS_SHOWN = 20


@app.command("import")
def import_rules(
    file: File,
    user: User = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Check every rule of a file, and then save them all. Other rules stay."""
    books: dict[Rulebook, list[Json]] = {}
    for one in read_rules(file, from_environment(Settings), shared_book(scope, role), user):
        books.setdefault(owned(one.book), []).append(one.rule)

    async def work(session: Session) -> Json:
        await session.read(lambda reader: check_room_in(reader, books))
        total: Json = {"created": 0, "updated": 0, "conflicts": [], "refused": []}
        for book, rules in books.items():
            part = await ruling.import_rules(session, book, rules, user or ADMIN)
            total = {name: total[name] + part[name] for name in total}
        return total

    report = connected(tenant, work)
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
def check(
    file: Annotated[str, typer.Argument(help="A file, or a folder as `plan` reads it.")],
    user: FolderUser = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a file or a folder of rules, with no services."""
    read = read_folder if Path(file).is_dir() else read_rules
    found = read(file, from_environment(Settings), shared_book(scope, role), user)
    rules = [one.rule for one in found]
    if as_json:
        print_json(rules)
    else:
        print(f"{counted(len(rules), 'rule')}, and no faults.")


@app.command()
def export(
    user: User = None,
    scope: ScopeOption = None,
    role: RoleOption = None,
    form: Annotated[Literal["yaml", "json"], typer.Option("--format")] = "yaml",
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Print a user's, a role's or the tenant's rules, in a form that `import` and `plan` read."""
    book = named_book(user, scope, role)
    document = connected(tenant, lambda session: session.read(lambda r: export_rules(r, book)))
    if as_json or form == "json":
        print_json(document)
    else:
        sys.stdout.buffer.write(rule_text.as_yaml(document).encode())
