"""The Jinja settings of every page: users' text is escaped, and a misspelt name is an error."""

from jinja2 import Environment, PackageLoader, StrictUndefined


def templates(package: str, folder: str = "", *, trim_blocks: bool = True) -> Environment:
    return Environment(
        loader=PackageLoader(package, folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=trim_blocks,
        lstrip_blocks=True,
    )
