"""Finding the `except` blocks that an exception came out of.

Python does not set `__context__` reliably in coroutines: when a future fails, the code that it
wakes cannot see what the coroutines further out are handling. The traceback still shows where each
of them stood.
"""

import dis
import inspect
from functools import lru_cache
from types import CodeType, FrameType

from habitus.client.failures.shapes import frames

_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR


def forgetful_frames(error: BaseException, known: list[BaseException]) -> list[FrameType]:
    """The coroutines that were handling some exception other than `error` and those `known`."""
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    # A frame that stands in a traceback twice has caught the error and raised it again.
    innermost = {entry.tb_frame: entry.tb_lasti for entry in entries}
    handling = [
        frame
        for frame, offset in innermost.items()
        if frame.f_code.co_flags & _SUSPENDS and _is_in_handler(frame.f_code, offset)
    ]
    explained = {frame for each in known for _, frame in frames(each)} if handling else ()
    return [frame for frame in handling if frame not in explained]


@lru_cache(1024)
def _is_in_handler(code: CodeType, offset: int) -> bool:
    """The compiler guards each handler's body with a clean-up that starts with `COPY`."""
    table = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]

    def guard(offset: int | None) -> int | None:
        covering = (
            each for each in table if offset is not None and each.start <= offset < each.end
        )
        return next((each.target for each in covering), None)

    target = guard(offset)
    for _ in table:
        if target is None:
            break
        operation = dis.opname[code.co_code[target]]
        if operation == "COPY":
            return True
        # The handler of a `try` that we are only in the body of has such a clean-up too.
        target = guard(guard(target) if operation == "PUSH_EXC_INFO" else target)
    return False
