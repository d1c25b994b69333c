"""`habitus rules`. Its subcommands are in `cli/rules/`."""

import typer

from habitus.cli.rules import changing, planning, reading, transferring
from habitus.cli.rules.options import list_by_default

app = typer.Typer(name="rules", help="List and change behaviour rules, or apply a folder of them.")
for _module in (reading, changing, transferring, planning):
    app.add_typer(_module.app)
list_by_default(app, reading.list_rules)
