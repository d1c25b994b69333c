"""`habitus rules`. Its subcommands are in `cli/rules/`."""

import typer

from habitus.cli.rules import changing, reading, transferring
from habitus.cli.rules.options import list_by_default

app = typer.Typer(name="rules", help="List, change, import and export behaviour rules.")
for _module in (reading, changing, transferring):
    app.add_typer(_module.app)
list_by_default(app, reading.list_rules)
