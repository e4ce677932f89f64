"""Describes an error of the compiler's: its lines, and the graph that had been traced."""

from __future__ import annotations

import traceback
from collections.abc import Sequence

from torch._dynamo.exc import TorchDynamoException, TorchRuntimeError

from dynascope.builder import events
from dynascope.capture import config
from dynascope.capture.dynamo.values import failure_reader
from dynascope.capture.session import Session
from dynascope.recording.model import CompilerError, Location

LONGEST_TEXT = 20_000
_MOST_HIDDEN = 8


def printed(error: BaseException | None) -> str:
    if error is None:
        return ""
    text = "".join(traceback.format_exception(error))
    if isinstance(error, TorchRuntimeError):  # Newer releases hide the fake tensor's own error behind it.
        for _ in range(_MOST_HIDDEN):
            if (error := error.__context__) is None:
                break
            if not isinstance(error, TorchDynamoException):
                return "".join([*traceback.format_exception(error, chain=False), "\n", text])
    return text


def record_error(
    session: Session, record: CompilerError, text: str, traced: Sequence[Location], partial_graph: str
) -> None:
    """`text` is the printed traceback, and `traced` the lines that were being traced, if known."""
    failure_reader(session).place_error(record, text, traced)
    message = record.message.partition("\nfrom user code:")[0].partition("\nSet TORCH")[0]
    record.message = message.strip()[:LONGEST_TEXT]
    record.traceback = session.shorten(text)[-LONGEST_TEXT:]
    record.config = config.for_reproducer()
    session.emit(events.CompilerFailed(record, session.shorten(partial_graph)))
    session.save()
