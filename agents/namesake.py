"""This folder is `habitus.agents`. Under its bare name it gives way to the installed package."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def give_way(name: str, own_file: str) -> None:
    """An import returns whatever its module has left in `sys.modules`."""
    root = Path(own_file).resolve().parents[1]
    spec = PathFinder.find_spec(name, [one for one in sys.path if Path(one).resolve() != root])
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(
            f"No module named {name!r}. The folder of that name in {root} is habitus.{name}; "
            "OpenAI's SDK comes with habitus[openai-agents].",
            name=name,
        )
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
