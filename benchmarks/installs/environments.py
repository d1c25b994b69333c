"""Virtual environments, filled by pip or by uv."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
UV = Path(sys.executable).with_name("uv")
_NOT_INHERITED = ("HABITUS_", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV")


def variables(**more):
    kept = {name: text for name, text in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    return kept | {name: str(value) for name, value in more.items()}


def run(*command, cwd, **more):
    command = [str(part) for part in command]
    done = subprocess.run(command, cwd=cwd, env=variables(**more), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


class Environment:
    """It holds nothing but what is installed: pip works on it from outside."""

    def __init__(self, folder, installer):
        self.folder, self.installer = folder, installer
        self.python = folder / "bin" / "python"
        run(sys.executable, "-m", "venv", "--clear", "--without-pip", folder, cwd=folder.parent)
        (self._site,) = folder.glob("lib/*/site-packages")

    def install(self, *arguments):
        bytecode = ["--compile-bytecode"] if self.installer == "uv" else []
        self._manage("install", *bytecode, *arguments)
        return self

    def uninstall(self, name):
        self._manage("uninstall", name, *(["--yes"] if self.installer == "pip" else []))

    def run(self, *arguments, **more):
        return run(self.python, "-P", *arguments, cwd=self.folder, **more)

    def source(self, **more):
        """Runs a user's program, and says which distribution served it."""
        return self.run(HERE / "program.py", **more)

    def packages(self):
        return len(list(self._site.glob("*.dist-info")))

    def megabytes(self):
        """On disk, with bytecode."""
        return sum(path.lstat().st_blocks for path in self._site.rglob("*")) * 512 / 1e6

    def _manage(self, *arguments):
        if self.installer == "uv":
            run(UV, "pip", *arguments, "--python", self.python, cwd=self.folder)
        else:
            run(sys.executable, "-m", "pip", "--python", self.python, *arguments, cwd=self.folder)
