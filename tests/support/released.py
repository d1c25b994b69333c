"""Running a program on the code of a release, which is taken from this repository's history."""

import io
import subprocess
import tarfile
import tomllib

from tests.support.clients import ROOT, run_python

VERSION_1 = "e9a5f365112b0e89a9e5f9569330abbdae39a412"


class Release:
    """The whole source, unpacked in a temporary folder. It runs on today's libraries."""

    def __init__(self, folder):
        self.source = folder / "habitus"
        self.variables = {"PYTHONPATH": str(folder)}  # a process that has these is the release's
        archive = subprocess.run(["git", "archive", VERSION_1], cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"this needs the whole git history: {archive.stderr!r}"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(self.source)
        (self.source / "__init__.py").touch()

        # Without metadata of its own, it would stamp its batches and backups with today's version.
        project = tomllib.loads((self.source / "pyproject.toml").read_text())["project"]
        self.version = project["version"]
        metadata = folder / f"habitus-{self.version}.dist-info" / "METADATA"
        metadata.parent.mkdir(exist_ok=True)
        metadata.write_text(f"Metadata-Version: 2.1\nName: habitus\nVersion: {self.version}\n")

    def run(self, *arguments, **variables):
        return run_python(*arguments, **variables | self.variables)


def run_released(folder, *arguments, **variables):
    return Release(folder).run(*arguments, **variables)
