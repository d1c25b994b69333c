"""What handlers can touch, by their bytecode, and what they do touch while they are traced."""

import dataclasses
import dis
import importlib
import inspect
import pkgutil
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import cache
from types import CodeType, FunctionType, ModuleType
from unittest.mock import patch

from habitus import memory
from habitus.memory.kernel.agent import EVERY_USER_TABLE
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Message, Signal
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Table
from habitus.schemas.catalog import OUTPUT_TYPES
from habitus.schemas.outputs import Output

_CHANGES = {"put", "edit", "delete", "drop", "delete_group"}
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_ALSO_FIELDS = ("effect", "notify", "outcome", "rules", "run")  # methods only where they are called


@dataclasses.dataclass
class Footprint:
    reads: set = dataclasses.field(default_factory=set)
    writes: set = dataclasses.field(default_factory=set)
    emits: set = dataclasses.field(default_factory=set)  # outputs, messages and signals
    sides: set = dataclasses.field(default_factory=set)  # known only by tracing


def core_modules():
    found = pkgutil.walk_packages(memory.__path__, f"{memory.__name__}.")
    return [importlib.import_module(module.name) for module in found]


def footprint(functions):
    """A table that is both read and changed is among the `writes` alone."""
    found, waiting, seen = Footprint(), list(functions), set()
    while waiting:
        if (function := waiting.pop()) in seen:
            continue
        seen.add(function)
        for before, value, after in _references(function):
            if value is TABLES:
                found.writes.add(EVERY_USER_TABLE)
            elif isinstance(value, Table):
                if after not in ("kind", "decode"):
                    (found.writes if before in _CHANGES else found.reads).add(value)
            elif isinstance(value, type) and issubclass(value, Output | Message | Signal):
                found.emits.add(value)
            elif isinstance(value, FunctionType) and _is_followed(value):
                waiting.append(value)
    found.reads -= found.writes
    return found


def _is_followed(function):
    """The kernel's tables are its arguments."""
    package = function.__module__.split(".")[1:3]
    in_kernel = package == ["memory", "kernel"] and function is not HandlerContext.notify
    return package[:1] in (["memory"], ["agents"]) and not in_kernel


@cache
def _references(function):
    """(the attribute named just before, a global or a method, the attribute named just after)."""
    found = []
    for code in _with_inner(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        names = [step.argval if step.opname in _ATTRIBUTE else None for step in steps] + [None] * 2
        for place, step in enumerate(steps):
            if step.opname == "LOAD_GLOBAL":
                value, after = function.__globals__.get(step.argval), place + 1
                if isinstance(value, ModuleType) and names[after]:
                    value, after = getattr(value, names[after]), after + 1
                found.append((names[place - 1], value, names[after]))
                # A table that is kept in a constant may be put to any use.
                found += [("put", part, None) for part in _parts(value)]
            elif step.opname in _ATTRIBUTE and (_is_call(step) or step.argval not in _ALSO_FIELDS):
                found += [(None, method, None) for method in _methods().get(step.argval, ())]
        if "resume" in names:  # a paged job sends itself the message that it was given
            found += [(None, kind, None) for kind in function.__annotations__.values()]
    return found


def _is_call(step):
    return step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr


def _with_inner(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _parts(value):
    if isinstance(value, type):
        parts = [value.__init__]
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict) and value is not TABLES:
        parts = value.values()
    else:
        parts = value if isinstance(value, list | tuple) else _wrapped(value)
    return [inner for part in parts for inner in (part, *_parts(part))]


def _wrapped(value):
    inner = (inspect.getattr_static(value, name, None) for name in ("__wrapped__", "func"))
    return [*filter(None, inner), *([value.fget] if isinstance(value, property) else ())]


@cache
def _methods():
    """By name. Bytecode has no types, so a call may be to any method of its name."""
    found = defaultdict(list)
    for module in core_modules():
        for owner in vars(module).values():
            if isinstance(owner, type) and owner.__module__ == module.__name__:
                for attribute, member in vars(owner).items():
                    found[attribute] += filter(inspect.isfunction, [member, *_wrapped(member)])
    return found


@contextmanager
def traced(agents, topology):
    """Yields each agent's footprint by name, which fills as any core in this process runs."""
    seen, running, handlers = defaultdict(Footprint), [], defaultdict(list)

    def as_agent(name, handler):
        def run(ctx, subject):
            seen[name].sides.add(ctx.lane.side)
            running.append(seen[name])
            try:
                handler(ctx, subject)
            finally:
                running.pop()

        return run

    def spy(owner, method, part, pick):
        def call(self, *arguments):
            if running:
                getattr(running[-1], part).add(pick(*arguments))
            return original(self, *arguments)

        original = getattr(owner, method)
        return patch.object(owner, method, call)

    def table(address, *_):
        return TABLES[address[0]]

    for agent in agents:
        for subject, handler in agent.consumes:
            handlers[subject].append(as_agent(agent.name, handler))
    with ExitStack() as stack:
        for one in (
            patch.dict(topology.handlers, handlers),
            *(spy(State, method, "reads", table) for method in ("get", "keys", "index")),
            *(spy(State, method, "writes", table) for method in ("put", "edit")),
            # What the batch has used before is found without asking the state.
            *(spy(View, method, "reads", lambda table, *_: table) for method in ("get", "index")),
            spy(HandlerContext, "edit", "writes", lambda table, *_: table),
            spy(HandlerContext, "emit_json", "emits", lambda output: OUTPUT_TYPES[output["type"]]),
            spy(HandlerContext, "_send", "emits", lambda to, owner, message, *_: type(message)),
            spy(HandlerContext, "announce", "emits", type),
        ):
            stack.enter_context(one)
        yield seen
