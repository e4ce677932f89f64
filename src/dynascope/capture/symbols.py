"""Records where each symbolic size came from, and each line that put a condition on it.

torch's trace has the same, but formats two whole stacks for each record.
"""

from __future__ import annotations

import sys
import traceback
from dataclasses import dataclass, field, replace
from typing import Any

from torch._guards import TracingContext

from dynascope.builder import events
from dynascope.capture.callers import is_machinery
from dynascope.capture.observer import Observer, TraceRecord
from dynascope.parsers.guards import SUBJECT
from dynascope.parsers.sizes import blame
from dynascope.recording.model import Condition, Location, Symbol
from dynascope.text.spelling import spell
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call


@dataclass
class _Attempt:
    """One pass of Dynamo over a frame."""

    shapes: Any  # Its ShapeEnv.
    symbols: dict[Any, Symbol] = field(default_factory=dict)  # By SymPy's.
    conditions: list[Condition] = field(default_factory=list)


class Symbols(Observer):
    TRACE_KINDS = frozenset({"compilation_metrics"})

    def start(self) -> None:
        self._attempts: dict[str, _Attempt] = {}  # By compilation.
        self.session.after(hooks.CREATE_SYMBOL, "record a symbolic size", self._add_symbol)
        self.session.before(hooks.ADD_CONDITION, "record a condition on sizes", self._add_condition)
        self.session.before(hooks.RESTART, "forget symbolic sizes", self._forget)

    def _forget(self, call: Call) -> None:
        self._attempts.pop(self.session.current_id(), None)

    def _add_symbol(self, call: Call) -> None:
        session = self.session
        if (
            not getattr(call.result, "is_Symbol", False)
            or session.current_id() not in session.recording.in_progress
        ):
            return
        name = call["source"].name
        name = name() if callable(name) else name
        if not SUBJECT.search(name):  # One of the compiler's own tensors.
            return
        attempt = self._attempts.setdefault(session.current_id(), _Attempt(call["self"]))
        if attempt.shapes is not call["self"]:
            return
        if call.result not in attempt.symbols:
            value = str(call["val"]) if type(call["val"]) in (int, float) else ""
            attempt.symbols[call.result] = Symbol(str(call.result), [], value, self._blame([])[0])
        sources = attempt.symbols[call.result].sources
        if (source := spell(session.shorten(name))) not in sources:
            sources.append(source)

    def _add_condition(self, call: Call) -> None:
        attempt = self._attempts.get(self.session.current_id())
        if attempt and attempt.shapes is call["self"] and "suppressed" not in call["prefix"]:
            frames = traceback.walk_stack(sys._getframe())
            running = [Location(f.f_code.co_filename, line or 0, f.f_code.co_name) for f, line in frames]
            attempt.conditions.append(Condition(str(call["g"]), *self._blame(running[::-1])))

    def _blame(self, running: list[Location]) -> tuple[Location | None, str]:
        traced = [Location(f.filename, f.lineno or 0, f.name) for f in TracingContext.extract_stack()]
        at, made_by = blame(traced, running, is_machinery)
        return at and self.session.locate(at.file, at.line, at.function), made_by

    def on_trace(self, record: TraceRecord) -> None:
        if record.compilation is None:
            return
        attempt = self._attempts.pop(record.compilation.id, None) or _Attempt(None)
        symbols = [
            replace(symbol, pinned=_constant(attempt.shapes, key)) for key, symbol in attempt.symbols.items()
        ]
        self.session.emit(events.SymbolsSeen(record.compilation.id, symbols, attempt.conditions))


def _constant(shapes: Any, symbol: Any) -> str:
    """The number that has replaced the symbol, if any. torch's own lookup would rewrite its tables."""
    for _ in shapes.replacements:
        if symbol not in shapes.replacements:
            break
        symbol = shapes.replacements[symbol]
    return str(symbol) if symbol.is_number else ""
