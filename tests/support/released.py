"""Running a program on the code of a release, which is taken from this repository's history."""

import io
import subprocess
import tarfile

from tests.support.clients import ROOT, run_python

VERSION_1 = "e9a5f365112b0e89a9e5f9569330abbdae39a412"
_FOLDERS = ("client", "memory", "schemas", "testing", "tests/support")


def run_released(folder, *arguments, **variables):
    """`folder` is a temporary one, in which its client and its core are unpacked."""
    archive = subprocess.run(
        ["git", "archive", "--prefix=habitus/", VERSION_1, *_FOLDERS], cwd=ROOT, capture_output=True
    )
    assert archive.returncode == 0, f"this needs the whole git history: {archive.stderr!r}"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    (folder / "habitus" / "__init__.py").touch()
    return run_python(*arguments, PYTHONPATH=str(folder), **variables)
