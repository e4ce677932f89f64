"""Writes a frame's code objects in the form that `dill.load` opens."""

from __future__ import annotations

import marshal
import operator
import pickle
from types import CodeType
from typing import Any

import torch

from dynascope.builder import events
from dynascope.capture.observer import Frame
from dynascope.capture.session import Session
from dynascope.decompiler import source_maps
from dynascope.text.secrets import Secrets


def write_bytecode(session: Session, frame: Frame, beside: str) -> None:
    def write(suffix: str, code: CodeType) -> None:
        content = pickle.dumps(_picklable(code, session.writer.secrets))
        session.emit(events.FileMade(f"{beside}.{suffix}", content, "bytecode", frame.compilation.id))

    with session.attempt("pickling bytecode"):
        write("original_bytecode", frame.original)
        write("transformed_bytecode", frame.code)
        if frame.compilation.transformed and not frame.compilation.transformed.error:
            write("decompiled_and_compiled_back_bytecode", source_maps.compile_back(frame.code))


class _Call:
    """Is unpickled as the function's result. dill could store code itself, but resets Python's warnings."""

    def __init__(self, function: Any, argument: object) -> None:
        self._reduced = function, (argument,)

    def __reduce__(self) -> Any:
        return self._reduced


def _picklable(constant: Any, secrets: Secrets) -> Any:
    """Dynamo's constants include live objects, even a module's globals. Those become a description."""
    if isinstance(constant, CodeType):
        bare = _Call(marshal.loads, marshal.dumps(constant.replace(co_consts=())))
        return _Call(
            operator.methodcaller("replace", co_consts=_picklable(constant.co_consts, secrets)), bare
        )
    if type(constant) in (tuple, frozenset):
        return type(constant)(_picklable(item, secrets) for item in constant)
    if type(constant) in (str, bytes) and (masked := secrets.mask(repr(constant))) != repr(constant):
        return masked
    literal = (type(None), type(...), bool, int, float, complex, str, bytes, slice, range)
    if type(constant) in (*literal, torch.device, torch.dtype, torch.Size):
        return constant
    return f"<{type(constant).__name__} object, not saved>"
