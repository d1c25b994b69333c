"""Logging: JSON lines on standard error, or plain text at a terminal."""

import logging
import sys
import threading
from traceback import format_tb

import structlog
from aiokafka.errors import KafkaError
from structlog.typing import ExcInfo

from habitus.schemas.errors import HabitusError

_REPEAT_SECONDS = 10
_QUOTABLE = (HabitusError, OSError, KafkaError)


class Hush(logging.Filter):
    """While a broker is away its client reports that many times a second, from the same lines."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        line = record.pathname, record.lineno
        if record.created < self._last.get(line, 0) + _REPEAT_SECONDS:
            return False
        self._last[line] = record.created
        return True


def log_to_stderr(level: str) -> None:
    """Everything goes one way: our lines, libraries', warnings, and uncaught exceptions."""
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.ExceptionRenderer(_traceback),
    ]
    plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    renderer = plain if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler()
    handler.addFilter(Hush())
    handler.addFilter(_without_values)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, trace: _uncaught(error)
    threading.excepthook = lambda caught: _uncaught(caught.exc_value)
    sys.unraisablehook = lambda caught: _uncaught(caught.exc_value)
    # Libraries stay at warnings: below that, they print the records that they carry.
    logging.getLogger("habitus").setLevel(level.upper())
    logging.getLogger("habitus.streams.faust_app").setLevel(logging.WARNING)  # Faust's own


def silence_libraries() -> None:
    """A command reports a failure itself, in one line."""
    logging.disable(logging.CRITICAL)
    structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())


def _uncaught(error: BaseException | None) -> None:
    logging.getLogger("habitus").error("uncaught exception", exc_info=error)


def _named(error: BaseException) -> str:
    """Most exceptions quote the value that they choked on, which may be an event's `data`."""
    name = type(error).__name__
    return f"{name}: {error}" if isinstance(error, _QUOTABLE) else name


def _traceback(exc_info: ExcInfo) -> str:
    """The frames of an exception and of its causes, the first cause first, with no values."""
    chain: list[BaseException] = []
    error: BaseException | None = exc_info[1]
    while error is not None and error not in chain:
        chain.append(error)
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ if error.__suppress_context__ else error.__context__
    return "\n".join("".join(format_tb(one.__traceback__)) + _named(one) for one in chain[::-1])


def _without_values(record: logging.LogRecord) -> bool:
    """Faust puts exceptions into its messages, and asyncio the arguments and results of tasks."""
    if isinstance(record.args, tuple):
        record.args = tuple(_named(a) if isinstance(a, BaseException) else a for a in record.args)
    if record.name == "asyncio" and record.exc_info:
        record.msg, record.args = record.getMessage().partition("\n")[0].partition("(")[0], ()
    return True
