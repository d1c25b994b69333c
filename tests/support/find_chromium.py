"""The machine's Chromium or, on Debian, one fetched beside the local stack's other downloads."""

import platform
import shutil
import tempfile
from pathlib import Path

from habitus.local.processes import Command, Processes
from habitus.local.tools import Tools
from tests.support.services import TOOLS


def find_chromium():
    if path := shutil.which("chromium") or shutil.which("chromium-browser"):
        return path
    on_debian = platform.system() == "Linux" and platform.freedesktop_os_release()["ID"] == "debian"
    assert on_debian, "the console's tests need `chromium` on PATH"
    script, downloads = Path(__file__).with_name("fetch_chromium.sh"), TOOLS / "chromium.downloads"
    command = Command(["/bin/sh", str(script), str(TOOLS / "chromium"), str(downloads)])
    with tempfile.TemporaryDirectory() as home:
        tools = Tools(TOOLS, Processes(Path(home)))
        return str(tools.fetch("chromium", "Chromium", command, downloads) / "chromium")
