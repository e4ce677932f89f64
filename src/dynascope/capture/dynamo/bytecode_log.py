"""Adds source code to torch's own log of modified bytecode."""

from __future__ import annotations

import logging
from types import CodeType
from typing import Any

from torch._dynamo import convert_frame

import dynascope

_handle: Any = None


def install() -> None:
    global _handle
    if _handle is None:
        _handle = convert_frame.register_bytecode_hook(_log_source)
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
            source = dynascope.decompile(transformed)
        except Exception as error:  # Anything raised here would fail the user's compile.
            log.debug("dynascope could not decompile this bytecode: %s", error)
        else:
            log.debug("possible source code:\n%s", source)
