"""Hears a logger without the user seeing more of it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dynascope.torch_internals.patching import Call, patch_attribute


@contextmanager
def listen(
    logger: logging.Logger, callback: Callable[[logging.LogRecord], None], level: int
) -> Iterator[None]:
    """Hear what is logged on `logger` itself from `level` up, while its handlers get only what they did.

    Levels and handlers are left alone, since `torch._logging.set_logs` resets them.
    """

    def hear(call: Call) -> None:
        if call["record"].levelno >= level:
            callback(call["record"])

    def enable(call: Call) -> None:
        if call["level"] >= level:
            call.answer(True)

    def was_asked_for(record: logging.LogRecord) -> bool:
        return type(logger).isEnabledFor(logger, record.levelno)

    logger.addFilter(was_asked_for)
    try:
        with patch_attribute(logger, "handle", hear), patch_attribute(logger, "isEnabledFor", enable):
            yield
    finally:
        logger.removeFilter(was_asked_for)
