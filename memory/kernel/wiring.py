"""How a feature says what it handles. Handlers of one subject run in the order listed."""

from collections.abc import Callable
from typing import TypeVar

from habitus.memory.kernel.context import Handler, HandlerContext
from habitus.memory.kernel.tables import R, Table

T = TypeVar("T")
Wire = tuple[object, Handler]


def on(subject: type[T], handler: Callable[[HandlerContext, T], None]) -> Wire:
    """Handle an event, a letter or a signal of this class."""
    return subject, handler


def when_due(table: Table[R], handler: Callable[[HandlerContext, R], None]) -> Wire:
    """Handle a record whose `due` has come. The handler must delete it, or move or clear `due`."""
    return table, handler
