"""What a program can rely on, as sets of sentences, so that two releases can be compared."""

import re
from functools import reduce

_JSON_TYPES = {"null", "boolean", "integer", "number", "string", "array", "object"}
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")


class Surface:
    """A later release may offer more. It may demand more only of what is new."""

    def __init__(self):
        self.offers = set()
        self.demands = set()  # each with the offer that it is a condition of
        self.bounds = {}  # the higher, the more is let through

    def broken_by(self, later):
        lost = [f"lost: {offer}" for offer in self.offers - later.offers]
        added = {one for one in later.demands - self.demands if not self._is_widened(*one)}
        new = [f"new: {offer} {demand}" for offer, demand in added if offer in self.offers]
        tighter = [
            f"tighter: {offer} {keyword}"
            for (offer, keyword), bound in later.bounds.items()
            if offer in self.offers and bound < self.bounds.get((offer, keyword), float("inf"))
        ]
        return sorted(lost + new + tighter)

    def _is_widened(self, offer, demand):
        """Whether it is a pattern of ours with one more alternative."""
        return demand.startswith("matches ") and (offer, demand.rpartition("|")[0]) in self.demands

    def accepts(self, place, schema, document):
        """A JSON Schema of what programs send."""
        for at, forms in _places(place, [schema], document):
            self.offers.add(at)
            self.offers |= {f"{at} may be {kind}" for kind in _types(forms)}
            self.offers |= {f"{at} defaults to {f['default']!r}" for f in forms if "default" in f}
            self.demands |= {(at, f"requires {name}") for name in _required(forms)}
            leaves = [form for form in _leaves(forms) if form.get("type") != "null"]
            if leaves and all(map(_values, leaves)):
                self.demands.add((at, "is one of a list"))
            self.offers |= {f"{at} may be {value!r}" for form in leaves for value in _values(form)}
            self.demands |= {(at, f"matches {f['pattern']}") for f in leaves if "pattern" in f}
            if any(form.get("additionalProperties") is False for form in leaves):
                self.demands.add((at, "takes no other field"))
            for keywords, sign in ((_UPPER_BOUNDS, 1), (_LOWER_BOUNDS, -1)):
                for keyword in keywords:
                    if found := [sign * form[keyword] for form in leaves if keyword in form]:
                        self.bounds[at, keyword] = max(found)

    def returns(self, place, schema, document):
        """A JSON Schema of what programs read."""
        for at, forms in _places(place, [schema], document):
            self.offers.add(at)
            self.offers |= {f"{at} is never {kind}" for kind in _JSON_TYPES - _types(forms)}
            self.offers |= {f"{at} always has {name}" for name in _required(forms)}
            self.offers |= {f"{at} may be {value!r}" for form in forms for value in _values(form)}


def of_commands(commands):
    """`commands` is what `describe.py` found."""
    surface = Surface()
    for command, parameters in commands.items():
        surface.offers.add(command)
        positions = iter(range(1, len(parameters) + 1))
        for one in parameters:
            names = one["flags"] or [f"argument {next(positions)}"]
            for name in names:
                at = f"{command} {name}"
                surface.offers |= {at, f"{at} takes {one['takes']}"}
                surface.offers |= {f"{at} may be {choice}" for choice in one["choices"]}
                if one["variable"]:
                    surface.offers.add(f"{at} is read from {one['variable']}")
                if one["default"] is not None:
                    surface.offers.add(f"{at} defaults to {one['default']}")
            if one["required"]:
                surface.demands.add((command, f"requires {names[0]}"))
    return surface


def of_openapi(document):
    surface = Surface()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            surface.offers.add(route)
            for one in operation.get("parameters", []):
                name = f"{one['in']} {one['name']}"
                surface.accepts(f"{route} {name}", one["schema"], document)
                if one.get("required"):
                    surface.demands.add((route, f"requires {name}"))
            body = operation.get("requestBody", {})
            if body.get("required"):
                surface.demands.add((route, "requires a body"))
            for media, content in body.get("content", {}).items():
                surface.accepts(f"{route} {media}", content["schema"], document)
            for status, response in operation["responses"].items():
                surface.offers.add(f"{route} {status}")
                for media, content in response.get("content", {}).items():
                    surface.returns(f"{route} {status} {media}", content["schema"], document)
    return surface


def of_asyncapi(document):
    surface = Surface()
    for operation in document["operations"].values():
        channel = _resolved(operation["channel"], document)
        add = surface.accepts if operation["action"] == "receive" else surface.returns
        for name, reference in channel["messages"].items():
            message, place = _resolved(reference, document), f"{channel['address']} {name}"
            add(place, message["payload"], document)
    return surface


def of_tools(tools):
    surface = Surface()
    for tool in tools:
        surface.accepts(f"{tool['name']} arguments", tool["inputSchema"], tool["inputSchema"])
        surface.returns(f"{tool['name']} result", tool["outputSchema"], tool["outputSchema"])
    return surface


def of_metrics(text):
    """Names, types, and the labels of those that have a value."""
    surface = Surface()
    surface.offers |= set(re.findall(r"^# TYPE (habitus_\w+ \w+)$", text, re.MULTILINE))
    for name, labels in re.findall(r"^(habitus_\w+)\{(.*)\} ", text, re.MULTILINE):
        surface.offers |= {f"{name} by {label}" for label in re.findall(r'(\w+)="', labels)}
    return surface


def differences(then, now, place=""):
    """Where a JSON value no longer says what it said. Objects may have gained fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            if name in now:
                yield from differences(value, now[name], f"{place}.{name}")
            else:
                yield f"{place}.{name} is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif then != now:
        yield f"{place} was {then!r:.300} and is {now!r:.300}"


def _resolved(node, document):
    return reduce(dict.get, node["$ref"].split("/")[1:], document) if "$ref" in node else node


def _places(place, schemas, document, above=frozenset()):
    """Each place in a value, with the forms that it may take. Recursion is followed once."""
    forms, waiting, met = [], list(schemas), set()
    while waiting:
        if not isinstance(form := waiting.pop(), dict):
            continue
        forms.append(form)
        waiting += [*form.get("anyOf", []), *form.get("oneOf", []), *form.get("allOf", [])]
        if "$ref" in form:
            met.add(form["$ref"])
            waiting.append(_resolved(form, document))
    yield place, forms
    if met & above:
        return
    inner = {}
    for form in forms:
        for name, schema in form.get("properties", {}).items():
            inner.setdefault(f".{name}", []).append(schema)
        for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
            if form.get(keyword) not in (None, True, False, {}):
                inner.setdefault(step, []).append(form[keyword])
    for step, some in inner.items():
        yield from _places(place + step, some, document, above | met)


def _leaves(forms):
    return [form for form in forms if not form.keys() & {"$ref", "anyOf", "oneOf", "allOf"}]


def _types(forms):
    found = set()
    for form in _leaves(forms):
        kind = form.get("type", _JSON_TYPES)
        found |= {kind} if isinstance(kind, str) else set(kind)
    return found | {"integer"} if "number" in found else found


def _values(form):
    return [form["const"]] if "const" in form else form.get("enum", [])


def _required(forms):
    """The fields that every form of an object has."""
    each = [set(form.get("required", [])) for form in forms if form.get("type") == "object"]
    return set.intersection(*each) if each else set()
