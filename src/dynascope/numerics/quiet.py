"""Keeps what a check logs and warns from the job, without silencing the job's other threads."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _ThisThread:
    """Serves as a filter for `logging`, and as the pattern of one for `warnings`."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, _: object) -> bool:
        return threading.get_ident() == self._thread

    def filter(self, record: logging.LogRecord) -> bool:
        return not self.match(record)


@contextmanager
def without_warnings() -> Iterator[None]:
    """`catch_warnings` would act on every thread, and make Python forget which warnings it has shown."""
    filters: Any = warnings.filters
    entry = ("ignore", _ThisThread(), Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        if entry in filters:
            filters.remove(entry)


@contextmanager
def without_logs() -> Iterator[None]:
    silencer = _ThisThread()
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    handlers.update(filter(None, [logging.lastResort]))
    for handler in handlers:  # A new list each time, as another thread may be going through the old one.
        handler.filters = [silencer, *handler.filters]
    try:
        yield
    finally:
        for handler in handlers:
            handler.filters = [each for each in handler.filters if each is not silencer]
