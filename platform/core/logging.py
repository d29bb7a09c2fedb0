"""The `shiftlab` logger. All layers below the command line report progress through it."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from shiftlab.core.text import printable

PROGRESS = {"progress": True}
"""The `extra` of a record that the next such record may overwrite on a terminal."""


class _DefaultHandler(logging.Handler):
    """Writes plain lines to the current stderr, unless the program has set up logging itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            print(record.getMessage(), file=sys.stderr)


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log = logging.getLogger("shiftlab")
log.setLevel(log.level or logging.INFO)
log.addFilter(_escape)
log.addHandler(_DefaultHandler())


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Temporarily send all records to this handler only."""
    previous = log.handlers, log.propagate
    log.handlers, log.propagate = [handler], False
    try:
        yield
    finally:
        log.handlers, log.propagate = previous
