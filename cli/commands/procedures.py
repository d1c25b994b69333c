"""`habitus procedures`."""

from collections.abc import Callable
from typing import Annotated

import typer

from habitus.cli import procedures_text as text
from habitus.cli.connection import JsonOption, TenantOption, connected
from habitus.cli.printing import say
from habitus.cli.rules.options import checked_id
from habitus.memory.kernel.context import Reader
from habitus.memory.procedures import catalogue, discovery, queries, templates
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.parsing import clean_text
from habitus.service import procedures
from habitus.service.importers.files import label

app = typer.Typer(name="procedures", help="List, change, discover and share procedures.")


User = Annotated[str, typer.Option("--user", "-u", callback=checked_id, help="Whose procedures.")]
Name = Annotated[str, typer.Argument(callback=checked_id, help="The procedure's name.")]
OwnName = Annotated[
    str | None, typer.Option("--name", callback=checked_id, help="Save it as this.")
]
Replace = Annotated[bool, typer.Option("--replace", help="Overwrite one of the same name.")]


def _add_listing(
    name: str, query: Callable[[Reader, str], list[Json]], columns: text.Columns, summary: str
) -> None:
    @app.command(name, help=summary)
    def listing(user: User, as_json: JsonOption = False, tenant: TenantOption = "default") -> None:
        found = connected(tenant, lambda session: session.read(lambda r: query(r, user)))
        text.print_listing(found, columns, as_json)


_add_listing("list", queries.procedures, text.PROCEDURES, "List procedures, with their metrics.")
_add_listing("runs", queries.runs, text.RUNS, "List the runs under way.")
_add_listing("shortcuts", queries.shortcuts, text.SHORTCUTS, "List the shortcuts taught.")
_add_listing("discover", discovery.proposals, text.PROPOSALS, "Propose procedures from past runs.")


@app.command()
def show(
    name: Name, user: User, as_json: JsonOption = False, tenant: TenantOption = "default"
) -> None:
    """Print one procedure with its metrics, as YAML."""
    found = connected(tenant, lambda s: s.read(lambda r: queries.procedure(r, user, name)))
    text.print_document(found, as_json)


@app.command("import")
def import_file(
    file: Annotated[str, typer.Argument(help="YAML or JSON; - is standard input.")],
    user: User,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Save the procedures in a file. If any is invalid, none is saved."""
    written = text.read_procedures(file)
    if not written:
        # No error: `export` writes an empty list for a user who has none.
        say(f"{label(file)} holds no procedures.")
    procedures.parse_all(written)  # so that a fault is named even with no services
    text.print_saved(connected(tenant, lambda s: procedures.save_all(s, user, written)), as_json)


@app.command()
def export(
    user: User,
    names: Annotated[list[str] | None, typer.Argument(help="Default: all.")] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Print procedures, and those that they call, as YAML for `import`."""
    wanted = [clean_text(name) for name in names or ()]
    found = connected(tenant, lambda s: s.read(lambda r: queries.definitions(r, user, wanted)))
    text.print_document(found, as_json)


@app.command()
def delete(name: Name, user: User, tenant: TenantOption = "default") -> None:
    """Remove a procedure."""
    connected(tenant, lambda session: procedures.delete(session, user, name))
    say(f"Deleted {name}.")


@app.command()
def forget(
    phrase: Annotated[str, typer.Argument(callback=checked_id, help="The shortcut's phrase.")],
    user: User,
    tenant: TenantOption = "default",
) -> None:
    """Remove a shortcut."""
    connected(tenant, lambda session: procedures.forget_shortcut(session, user, phrase))
    say(f"Forgot {phrase}.")


@app.command("templates")
def list_templates(as_json: JsonOption = False) -> None:
    """List the ready-made procedures. Needs no services."""
    text.print_listing(templates.templates(), text.TEMPLATES, as_json)


@app.command()
def install(
    template: Annotated[str, typer.Argument(callback=checked_id, help="An id from `templates`.")],
    user: User,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Fill a parameter.")
    ] = None,
    name: OwnName = None,
    replace: Replace = False,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Save a template as a procedure."""
    if not all("=" in setting for setting in settings or ()):
        raise HabitusError("--set: takes NAME=VALUE")
    params = dict(setting.split("=", 1) for setting in settings or ())
    saved = connected(
        tenant, lambda s: procedures.install(s, user, template, params, name, replace)
    )
    text.print_saved([saved], as_json)


@app.command()
def accept(
    proposal: Annotated[str, typer.Argument(callback=checked_id, help="An id from `discover`.")],
    user: User,
    name: OwnName = None,
    trigger: Annotated[str | None, typer.Option(callback=checked_id, help="Its trigger.")] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Save a proposal as a procedure."""
    saved = connected(tenant, lambda s: procedures.accept(s, user, proposal, name, trigger))
    text.print_saved([saved], as_json)


@app.command()
def advice(user: User, as_json: JsonOption = False, tenant: TenantOption = "default") -> None:
    """Say which procedures to improve, remove, feature or merge."""
    found = connected(tenant, lambda session: procedures.advise(session, user))
    text.print_listing(found, text.ADVICE, as_json)


@app.command()
def search(
    words: Annotated[list[str] | None, typer.Argument(help="Default: list all.")] = None,
    category: Annotated[str | None, typer.Option(help="Only this category.")] = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Search the tenant's catalogue, best liked first."""
    wanted = " ".join(words or ())
    found = connected(tenant, lambda s: s.read(lambda r: catalogue.search(r, wanted, category)))
    text.print_listing(found, text.LISTINGS, as_json)


@app.command()
def publish(
    name: Name, user: User, as_json: JsonOption = False, tenant: TenantOption = "default"
) -> None:
    """List one of your procedures in the catalogue."""
    listed = connected(tenant, lambda session: procedures.publish(session, user, name))
    text.print_listing([listed], text.LISTINGS, as_json)


@app.command()
def withdraw(name: Name, user: User, tenant: TenantOption = "default") -> None:
    """Take your listing out of the catalogue."""
    connected(tenant, lambda session: procedures.withdraw(session, user, name))
    say(f"Withdrew {name}.")


@app.command()
def vote(
    name: Name,
    user: User,
    value: Annotated[int, typer.Option(min=-1, max=1, help="0 takes your vote back.")] = 1,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Vote on a procedure in the catalogue."""
    listed = connected(tenant, lambda session: procedures.vote(session, user, name, value))
    text.print_listing([listed], text.LISTINGS, as_json)


@app.command()
def clone(
    listing: Name,
    user: User,
    name: OwnName = None,
    replace: Replace = False,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    """Save a procedure from the catalogue as your own."""
    saved = connected(tenant, lambda s: procedures.clone(s, user, listing, name, replace))
    text.print_saved([saved], as_json)
