"""`habitus schemas`: the AsyncAPI document, and a JSON Schema for each type."""

from pathlib import Path
from typing import Annotated

import orjson
import typer
import yaml

from habitus.cli.printing import print_json, say
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import load_settings

app = typer.Typer()


@app.command()
def schemas(
    name: Annotated[
        str | None, typer.Argument(metavar="[TYPE]", help="Such as step-started or rule-command.")
    ] = None,
    into: Annotated[
        Path | None, typer.Option(help="Write asyncapi.json and every schema into this folder.")
    ] = None,
    as_yaml: Annotated[bool, typer.Option("--yaml", help="Print YAML.")] = False,
) -> None:
    """Print the AsyncAPI document of the topics, or the JSON Schema of one type."""
    from habitus.schemas.documents import TYPES, json_schema
    from habitus.streams.asyncapi import asyncapi

    if into is not None and (name is not None or as_yaml):
        raise HabitusError("--into: writes every type as JSON, so it takes no TYPE and no --yaml")
    document = asyncapi(load_settings().topic_prefix) if name is None else json_schema(name)
    if as_yaml:
        # Through JSON, so that a shared object is written out and not as a YAML anchor.
        plain = orjson.loads(orjson.dumps(document))
        print(yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, width=160), end="")
    elif into is None:
        print_json(document)
    else:
        _write(into, {"asyncapi": document} | {one: json_schema(one) for one in TYPES})


def _write(into: Path, files: dict[str, Json]) -> None:
    into.mkdir(parents=True, exist_ok=True)
    for stem, content in files.items():
        (into / f"{stem}.json").write_bytes(
            orjson.dumps(content, option=orjson.OPT_INDENT_2) + b"\n"
        )
    say(f"Wrote {len(files)} files to {into}.")
