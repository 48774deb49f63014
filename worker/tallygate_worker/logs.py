"""One JSON object a line on standard error. No line holds customer text, a reply or a secret."""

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


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.JSONRenderer(orjson.dumps),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.BytesLoggerFactory(sys.stderr.buffer),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_FromLibraries()], force=True)
    # aiokafka reports every retry, hundreds a second in an outage. The loops say why they wait.
    logging.getLogger("aiokafka").setLevel(logging.INFO if level == "debug" else logging.CRITICAL)


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = logging.DEBUG if record.name.startswith(("aiokafka", "asyncio")) else record.levelno
        log.log(level, "library", library=record.name, message=record.getMessage())
