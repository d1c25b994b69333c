"""One module a command. Each has a Typer `app`, and a line in `habitus.cli.main`."""
