"""Collects the code objects that Dynamo makes of one method of one object."""

from __future__ import annotations

import sys
import weakref
from types import CodeType

from torch._dynamo import convert_frame, eval_frame
from torch._guards import CompileContext

from dynascope.torch_internals import hooks


class Rewrites:
    def __init__(self, owner: object, original: CodeType) -> None:
        self._owner = weakref.ref(owner)
        self._original = original
        self._codes: list[CodeType] = []
        self._pending: list[tuple[object, CodeType]] = []
        with convert_frame.compile_lock:  # torch loops over its hooks under this lock.
            if _on_new_code not in convert_frame._bytecode_hooks.values():
                hooks.NEW_BYTECODE.function()(_on_new_code)
            _collectors.add(self)

    def codes(self) -> list[CodeType]:
        """Oldest first."""
        while self._pending:
            compile_id, code = self._pending.pop(0)
            # A later hook may have replaced the code, and the globals that it needs die with the replacement.
            entries = eval_frame._debug_get_cache_entry_list(self._original)
            self._codes.append(next((e.code for e in entries if e.compile_id is compile_id and e.code), code))
        return self._codes

    def offer(self, original: CodeType, code: CodeType) -> None:
        if original is self._original and _first_argument(original) is self._owner():
            self._pending.append((CompileContext.current_compile_id(), code))


_collectors: weakref.WeakSet[Rewrites] = weakref.WeakSet()


def _on_new_code(original: CodeType, code: CodeType) -> None:
    for collector in list(_collectors):
        collector.offer(original, code)


def _first_argument(code: CodeType) -> object:
    """The `self` of the frame being compiled. A bytecode hook is not given it, but its caller has it."""
    frame = hooks.COMPILING_FRAME.above(sys._getframe())
    if frame is None or not code.co_varnames:
        return NotImplemented
    value = frame.f_locals["locals"].get(code.co_varnames[0], NotImplemented)
    return value if code.co_argcount or not isinstance(value, tuple) else next(iter(value), NotImplemented)
