"""Reversible hooks into torch. They can be undone in any order, as blocks in two threads need."""

from __future__ import annotations

import functools
import inspect
import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_ABSENT = object()
_lock = threading.RLock()


@dataclass
class _Layer:
    below: Any  # The attribute as it was stored before.
    replacement: Any  # None once undone.


_layers: weakref.WeakKeyDictionary[Any, _Layer] = weakref.WeakKeyDictionary()


@contextmanager
def patch(
    owner: Any, name: str, wrap: Callable[[Any], Any], applies: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Put `wrap(original)` in place of a function, for the calls at which `applies()`."""
    with _lock:
        original = getattr(owner, name)
        layer = _Layer(vars(owner).get(name, _ABSENT), wrap(original))

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            replacement = layer.replacement
            return (replacement if replacement is not None and applies() else original)(*args, **kwargs)

        _layers[patched] = layer
        unbound = inspect.isclass(owner) and isinstance(
            inspect.getattr_static(owner, name), (staticmethod, classmethod)
        )
        setattr(owner, name, staticmethod(patched) if unbound else patched)
    try:
        yield
    finally:
        with _lock:
            layer.replacement = None
            _peel(owner, name)


def _peel(owner: Any, name: str) -> None:
    """Remove undone layers from the top. One under a live patch passes calls through until its turn."""
    while inspect.isfunction(top := getattr(owner, name, None)):
        layer = _layers.get(top)
        if layer is None or layer.replacement is not None:
            return
        if layer.below is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, layer.below)


@contextmanager
def listen(
    logger: logging.Logger, callback: Callable[[logging.LogRecord], None], level: int
) -> Iterator[None]:
    """Hear what is logged on `logger` itself from `level` up, while its handlers get only what they did.

    Levels and handlers are left alone, since `torch._logging.set_logs` resets them.
    """

    def hear(handle: Any) -> Any:
        def handle_after_us(record: logging.LogRecord) -> Any:
            if record.levelno >= level:
                callback(record)
            return handle(record)

        return handle_after_us

    def was_asked_for(record: logging.LogRecord) -> bool:
        return type(logger).isEnabledFor(logger, record.levelno)

    logger.addFilter(was_asked_for)
    try:
        with (
            patch(logger, "handle", hear),
            patch(logger, "isEnabledFor", lambda enabled: lambda at: at >= level or enabled(at)),
        ):
            yield
    finally:
        logger.removeFilter(was_asked_for)


class _Handler(logging.Handler):
    def __init__(self, callback: Callable[[logging.LogRecord], None]) -> None:
        super().__init__()
        self._callback = callback

    def handle(self, record: logging.LogRecord) -> bool:
        self._callback(record)  # Without the handler's lock, which could deadlock with a session's.
        return True


@contextmanager
def structured_trace(callback: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Hear torch's structured trace, which it produces whenever the logger has a handler."""
    logger, handler = logging.getLogger("torch.__trace"), _Handler(callback)
    with _lock:
        # First, because torch's own handler removes itself in mid-dispatch, which skips the next one.
        logger.handlers = [handler, *logger.handlers]
    try:
        with patch(logger, "isEnabledFor", lambda _: lambda level: True):  # Despite `logging.disable`.
            yield
    finally:
        with _lock:
            logger.handlers = [other for other in logger.handlers if other is not handler]
