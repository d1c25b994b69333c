"""Named queries, kept in .sql files so that they read as SQL."""

from importlib.resources import files


def read_queries(package: str, name: str) -> dict[str, str]:
    blocks = files(package).joinpath(name).read_text().split("-- name: ")[1:]
    return {title.strip(): text for title, _, text in (block.partition("\n") for block in blocks)}
