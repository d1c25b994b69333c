"""The files that a folder stands for."""

from pathlib import Path


def files_in(path: str) -> list[Path]:
    """Those in and below it, or none if it is no folder. Spark's own begin with `_` or `.`."""
    if path == "-" or not (folder := Path(path)).is_dir():
        return []
    return [
        file
        for file in sorted(folder.rglob("*"))
        if not any(map(_is_hidden, file.relative_to(folder).parts)) and file.is_file()
    ]


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name
