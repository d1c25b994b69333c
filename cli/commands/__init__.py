"""One module a command, named after it. Each has a Typer `app`."""
