"""The library of ready-made procedures, and the filling of their parameters."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from habitus.schemas.envelope import Json, label_text
from habitus.schemas.errors import Refusal

_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")
_WHOLE_NUMBER = re.compile(r"-?\d{1,9}", re.ASCII)


@cache
def _library() -> dict[str, Json]:
    text = (files("habitus.memory.procedures") / "templates.yaml").read_text(encoding="utf-8")
    return {template["id"]: template for template in yaml.safe_load(text)}


def templates() -> list[Json]:
    """Each with its `id`, `pattern`, `parameters`, and the `procedure` that the defaults give."""
    return [
        {"parameters": {}, **template, "procedure": instantiate(template_id)}
        for template_id, template in _library().items()
    ]


def instantiate(template_id: str, params: Json | None = None, name: str | None = None) -> Json:
    """A procedure for `procedure-saved`. A template is known by its id or its procedure's name."""
    template = _find(template_id)
    declared = template.get("parameters", {})
    values = {key: parameter["default"] for key, parameter in declared.items()}
    for key, value in (params or {}).items():
        if key not in declared:
            takes = ", ".join(declared) or "no parameters"
            raise Refusal("invalid_procedure", f"params.{key[:80]}: {template['id']} takes {takes}")
        values[key] = _like_default(key, value, values[key])
    procedure: Json = _fill(template["procedure"], values)
    return procedure | ({"name": name} if name else {})


def _find(wanted: str) -> Json:
    for template in _library().values():
        if wanted.casefold() in (template["id"], template["procedure"]["name"].casefold()):
            return template
    raise Refusal("not_found", f"no template {wanted[:80]!r}; there are {', '.join(_library())}")


def _like_default(key: str, value: Any, default: int | str) -> int | str:
    """Only numbers are placed in conditions, so no parameter can change what one means."""
    text = label_text(value) if isinstance(value, str | int | float) else ""
    if isinstance(default, int) and _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if isinstance(default, str) and text:
        return text
    wanted = "a whole number" if isinstance(default, int) else "text"
    raise Refusal("invalid_procedure", f"params.{key}: must be {wanted}")


def _fill(part: Any, values: Json) -> Any:
    if isinstance(part, dict):
        return {key: _fill(item, values) for key, item in part.items()}
    if isinstance(part, list):
        return [_fill(item, values) for item in part]
    if not isinstance(part, str):
        return part
    if whole := _PLACEHOLDER.fullmatch(part):
        return values[whole[1]]
    return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), part)
