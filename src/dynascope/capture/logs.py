"""With `log=True`, keeps the compiler's debug logs in the dump, one file for each compilation."""

from __future__ import annotations

import logging
import re
import threading
from typing import Any, TextIO

from torch._logging._internal import log_registry

from dynascope.capture.observer import Observer
from dynascope.text.names import identifier

# What TORCH_LOGS="+dynamo,+aot,+inductor" shows.
_TREES = ("torch._dynamo.", "torch._functorch.", "torch._inductor.", "torch.fx.experimental.symbolic_shapes.")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # Some messages hold pickles.
_FORMATTER = logging.Formatter()


class _Paths(dict[str, str]):
    """Each compilation's log in the dump, by its id."""


class DebugLogs(Observer):
    def start(self) -> None:
        if not self.session.options.log:
            return
        self._heard: set[str] = set()
        self._hearing = threading.Lock()  # Not the session's: loggers are made under import locks.
        self._file: TextIO | None = None
        self._path = ""
        manager = logging.Logger.manager
        self.session.undo.callback(self._close)
        self.session.patch(manager, "getLogger", self._follow_new_loggers)  # torch imports much on demand.
        for logger in list(manager.loggerDict.values()):
            self._hear(logger)

    def summary(self) -> list[str]:
        paths = list(self.session.shared(_Paths).values())
        return [f"The debug logs are in {paths[0].rpartition('/')[0]}/"] if paths else []

    def _follow_new_loggers(self, get_logger: Any) -> Any:
        def get_heard_logger(*args: Any, **kwargs: Any) -> Any:
            logger = get_logger(*args, **kwargs)
            with self.session.attempt("following a new logger"):
                self._hear(logger)
            return logger

        return get_heard_logger

    def _hear(self, logger: object) -> None:
        if not isinstance(logger, logging.Logger) or not f"{logger.name}.".startswith(_TREES):
            return
        if log_registry.is_off_by_default(logger.name.rpartition(".__")[2]):
            return  # Slow or huge, and so left out of torch's own debug logs too.
        with self._hearing:
            if logger.name not in self._heard:
                self._heard.add(logger.name)
                self.session.listen(logger, self._append)

    def _append(self, record: logging.LogRecord) -> None:
        text = _describe(record)  # First, since making a lazy message can itself log.
        session, paths = self.session, self.session.shared(_Paths)
        compilation = session.current_compilation()
        key = compilation.id if compilation else ""
        if key not in paths:
            name = f"{identifier(key)}.{compilation.function}" if compilation else "other"
            paths[key] = session.write(f"logs/{name}.log", "", "log", compilation=compilation).path
        if self._file is None or self._path != paths[key]:
            self._close()
            self._path = paths[key]
            self._file = (session.root / self._path).open("a", encoding="utf-8", errors="backslashreplace")
        self._file.write(text)
        self._file.flush()  # The last lines before a crash are the ones that matter.

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


def _describe(record: logging.LogRecord) -> str:
    try:
        message = record.getMessage()
    except Exception as error:  # Debug messages are seldom printed, so some are broken.
        message = f"{record.msg!r} (could not be formatted: {type(error).__name__})"
    if record.exc_info and record.exc_info[0]:
        message += f"\n{_FORMATTER.formatException(record.exc_info)}"
    if record.stack_info:
        message += f"\n{record.stack_info}"
    time = f"{_FORMATTER.formatTime(record, '%H:%M:%S')}.{int(record.msecs):03}"
    message = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", message))
    return f"{time} {record.levelname} {record.name}:{record.lineno} {message}\n"
