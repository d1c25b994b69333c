"""Logging: JSON lines on standard error, or plain text at a terminal."""

import logging
import sys

import structlog

_REPEAT_SECONDS = 10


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
    """Tracebacks never show local variables, since those may hold an event's `data`."""
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    renderer = plain if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler()
    handler.addFilter(Hush())
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Libraries stay at warnings: below that, they print the records that they carry.
    logging.getLogger("habitus").setLevel(level.upper())
    logging.getLogger("habitus.streams.faust_driver").setLevel(logging.WARNING)  # Faust's own


def silence_libraries() -> None:
    """A command reports a failure itself, in one line."""
    logging.disable(logging.CRITICAL)
    structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())
