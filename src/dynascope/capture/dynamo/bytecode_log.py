"""Adds source code to torch's own log of modified bytecode."""

from __future__ import annotations

import logging
from types import CodeType
from typing import Any

from torch._dynamo import convert_frame

from dynascope.capture.dynamo.facts import current_tracing
from dynascope.capture.dynamo.rendering import render_frame
from dynascope.text.signals import raise_if_signalled
from dynascope.torch_internals import hooks

_handle: Any = None


def install() -> None:
    global _handle
    if _handle is None:
        _handle = hooks.NEW_BYTECODE.function()(_log_source)
        # First, to show the code that torch has just logged, before a capture adds its copies to it.
        convert_frame._bytecode_hooks.move_to_end(_handle.id, last=False)


def uninstall() -> None:
    global _handle
    if _handle is not None:
        _handle.remove()
        _handle = None


def _log_source(original: CodeType, transformed: CodeType) -> None:
    log = convert_frame.bytecode_log
    if log.isEnabledFor(logging.DEBUG):
        try:
            shown = render_frame(original, transformed, current_tracing(original).scope)
        except Exception as error:  # Anything raised here would fail the user's compile.
            raise_if_signalled(error)
            log.debug("dynascope could not decompile this bytecode: %s", error)
        else:
            log.debug("possible source code:\n# %s\n%s%s", shown.standing, shown.imports, shown.source.text)
