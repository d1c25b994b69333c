"""Installed by habitus-client. If `habitus` is installed too, every module comes from that.

It is a namespace package, which this file would hide wherever on `sys.path` it is.
"""

from importlib.util import find_spec
from pathlib import Path
from pkgutil import extend_path

_OWN = Path(__file__).absolute().parents[1] / "_habitus_client" / "habitus"

__path__ = [
    folder
    for folder in extend_path([], __name__)
    # A clone that is named habitus, in the current folder, is not an install.
    if Path(folder).parent.name != _OWN.parent.name and not Path(folder, "pyproject.toml").exists()
]
# An uninstall may leave folders of bytecode behind, and those have no origin.
if not getattr(find_spec("habitus.cli"), "origin", None):
    __path__ = [str(_OWN)]
