"""One JSON object a line on standard error. No line holds customer text, a reply or a secret."""

import asyncio
import logging
import sys
import traceback

import orjson
import structlog

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def without_message(error: BaseException) -> str:
    """Where an unforeseen error came from. Its message could quote anything, so it is left out."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__qualname__


class _Lines:
    """A busy worker logs a line for each decision. Those of one turn of the loop share a write."""

    def __init__(self) -> None:
        self._out = sys.stderr.buffer
        self._flush_due = False

    def info(self, line: bytes) -> None:
        self._out.write(line + b"\n")
        if not self._flush_due:
            try:
                asyncio.get_running_loop().call_soon(self._flush)
                self._flush_due = True
            except RuntimeError:
                self._flush()

    def warning(self, line: bytes) -> None:
        self._out.write(line + b"\n")
        self._flush()

    debug = error = critical = warning

    def _flush(self) -> None:
        self._flush_due = False
        self._out.flush()


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.JSONRenderer(orjson.dumps),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_Lines,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_FromLibraries()], force=True)
    # aiokafka reports every retry, hundreds a second in an outage. The loops say why they wait.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "debug" else logging.CRITICAL)


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = logging.DEBUG if record.name.startswith(("aiokafka", "asyncio")) else record.levelno
        log.log(level, "library", library=record.name, message=record.getMessage())
