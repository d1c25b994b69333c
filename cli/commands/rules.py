"""`habitus rules`. Its subcommands are in `cli/rules/`."""

import typer

from habitus.cli.connection import JsonOption, TenantOption
from habitus.cli.rules import changing, reading, transferring
from habitus.cli.rules.options import AnyUser, is_bare

app = typer.Typer(name="rules", help="List, change, import and export behaviour rules.")
for _module in (reading, changing, transferring):
    app.add_typer(_module.app)


@app.callback(invoke_without_command=True)
def _list_by_default(
    context: typer.Context,
    user: AnyUser = None,
    as_json: JsonOption = False,
    tenant: TenantOption = "default",
) -> None:
    if is_bare(context):
        reading.list_rules(user, as_json=as_json, tenant=tenant)
