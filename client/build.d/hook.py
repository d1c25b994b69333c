"""Gathers the client's modules, from the folders beside client/ or from an sdist's copy of them.

A wheel has them in a folder of its own, so that it shares no file with the wheel of `habitus`.
The dot in this folder's name keeps it out of that wheel.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

IN_AN_SDIST, IN_A_WHEEL = "source", "_habitus_client"
SUFFIXES = (".py", ".sql", ".typed")
OF_A_PACKAGE = ("__init__.py", "py.typed")
HERE = Path(__file__).parent


class Gather(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        project = Path(self.root)
        source = project / IN_AN_SDIST if (project / "PKG-INFO").exists() else project.parent
        if self.target_name == "sdist":
            modules, places = IN_AN_SDIST, {source / "LICENSE": f"{IN_AN_SDIST}/LICENSE"}
        else:
            modules = f"{IN_A_WHEEL}/habitus"
            places = {
                source / "LICENSE": f"{IN_A_WHEEL}/LICENSE",
                HERE / "habitus_init.py": "habitus/__init__.py",
                HERE / "habitus_client.pth": "habitus_client.pth",
            }
        for file in sorted(self._files(source)):
            places[file] = f"{modules}/{file.relative_to(source).as_posix()}"
        build_data["force_include"] |= {str(file): place for file, place in places.items()}

    def _files(self, source: Path) -> set[Path]:
        left = [source / name for name in self.config["leave"]]
        files = set()
        for name in self.config["take"]:
            if not (path := source / name).exists():
                raise FileNotFoundError(f"{path} is missing: build from the whole repository")
            for folder in Path(name).parents[:-1]:
                files |= {file for own in OF_A_PACKAGE for file in (source / folder).glob(own)}
            files |= {path} if path.is_file() else set(path.rglob("*"))
        return {
            file
            for file in files
            if file.suffix in SUFFIXES
            and not any(file.is_relative_to(path) for path in left)
            and not any(part.startswith(".") for part in file.relative_to(source).parts)  # .venv
        }
