"""With `log=True`, keeps the compiler's debug logs in the dump, one file for each compilation."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterator

from torch._logging._internal import log_registry

from dynascope.builder import events
from dynascope.capture.observer import Observer
from dynascope.text.signals import raise_if_signalled
from dynascope.torch_internals.listening import listen
from dynascope.torch_internals.patching import Call, patch_attribute

# What TORCH_LOGS="+dynamo,+aot,+inductor" shows.
_TREES = ("torch._dynamo.", "torch._functorch.", "torch._inductor.", "torch.fx.experimental.symbolic_shapes.")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # Some messages hold pickles.
_FORMATTER = logging.Formatter()


class DebugLogs(Observer):
    def start(self) -> None:
        if not self.session.options.log:
            return
        self._heard: set[str] = set()
        self._hearing = threading.Lock()  # Not the session's: loggers are made under import locks.
        manager = logging.Logger.manager
        # torch imports much on demand.
        self.session.undo.enter_context(patch_attribute(manager, "getLogger", self._follow_new_loggers))
        for logger in list(manager.loggerDict.values()):
            self._hear(logger)

    def summary(self) -> list[str]:
        paths = [file.path for file in self.session.recording.files if file.kind == "log"]
        return [f"The debug logs are in {paths[0].rpartition('/')[0]}/"] if paths else []

    def _follow_new_loggers(self, call: Call) -> Iterator[None]:
        yield
        with self.session.attempt("following a new logger"):
            self._hear(call.result)

    def _hear(self, logger: object) -> None:
        if not isinstance(logger, logging.Logger) or not f"{logger.name}.".startswith(_TREES):
            return
        if log_registry.is_off_by_default(logger.name.rpartition(".__")[2]):
            return  # Slow or huge, and so left out of torch's own debug logs too.
        with self._hearing:
            if logger.name not in self._heard:
                self._heard.add(logger.name)
                self.session.undo.enter_context(listen(logger, self._append, logging.DEBUG))

    def _append(self, record: logging.LogRecord) -> None:
        session = self.session
        if session.is_listening():
            with session.lock, session.attempt(f"reading the log {record.name}"):
                session.emit(events.Logged(session.current_id(), _describe(record)))


def _describe(record: logging.LogRecord) -> str:
    try:
        message = record.getMessage()
    except Exception as error:  # Debug messages are seldom printed, so some are broken.
        raise_if_signalled(error)
        message = f"{record.msg!r} (could not be formatted: {type(error).__name__})"
    if record.exc_info and record.exc_info[0]:
        message += f"\n{_FORMATTER.formatException(record.exc_info)}"
    if record.stack_info:
        message += f"\n{record.stack_info}"
    time = f"{_FORMATTER.formatTime(record, '%H:%M:%S')}.{int(record.msecs):03}"
    message = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", message))
    return f"{time} {record.levelname} {record.name}:{record.lineno} {message}\n"
