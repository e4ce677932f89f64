"""Counts the turns of each loop that Dynamo unrolls."""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Iterator
from typing import Any

from dynascope.builder import events
from dynascope.capture.callers import is_machinery
from dynascope.capture.observer import Observer
from dynascope.recording.model import Graph
from dynascope.torch_internals import hooks, patching
from dynascope.torch_internals.patching import Call

# Until 3.14, a while loop has a second copy of its test at its foot, so its last turn does not jump back.
_LAST_TURN = int(sys.version_info < (3, 14))


class _Trace(threading.local):
    def __init__(self) -> None:
        self.loops: dict[tuple[Any, int], list[Any]] = {}  # Its head's line, all its lines, its turns.
        self.entered: set[tuple[int, int]] = set()


class Loops(Observer):
    def start(self) -> None:
        session, self._trace = self.session, _Trace()
        session.around(hooks.JUMP, self._on_jump)
        # The tables hold the functions themselves.
        kinds = [hooks.NEXT_ITEM.owner()]
        handlers = {"FOR_ITER": self._on_next, "JUMP_BACKWARD": self._on_jump, "JUMP_ABSOLUTE": self._on_jump}
        for kind in kinds:
            kinds += kind.__subclasses__()
            for name in handlers.keys() & dis.opmap.keys():
                patch = patching.patch_item(
                    kind.dispatch_table, dis.opmap[name], handlers[name], session.is_listening
                )
                session.undo.enter_context(patch)
        session.after(hooks.DROP_GRAPH, "counting a loop's turns", self._forget)

    def _forget(self, _: Call) -> None:
        """A trace has ended, or starts again."""
        self._trace.loops, self._trace.entered = {}, set()

    def _on_next(self, call: Call) -> Iterator[None]:
        tracer, instruction = call.args
        position, line = tracer.instruction_pointer, tracer.lineno
        yield
        if call.error is None and tracer.instruction_pointer == position:
            with self.session.attempt("counting a loop's turns"):
                self._count(tracer, position - 1, tracer.indexof[instruction.target] - 1, line, 1)

    def _on_jump(self, call: Call) -> None:
        tracer, target = call.args[0], call.args[1].target
        with self.session.attempt("counting a loop's turns"):
            if target.opname != "FOR_ITER" and (first := tracer.indexof[target]) < tracer.instruction_pointer:
                is_first = (id(tracer), first) not in self._trace.entered
                self._trace.entered.add((id(tracer), first))
                last = tracer.instruction_pointer - 1
                self._count(tracer, first, last, None, 1 + _LAST_TURN * is_first)

    def _count(self, tracer: Any, first: int, last: int, line: int | None, turns: int) -> None:
        loops = self._trace.loops
        if (key := (tracer.f_code, first)) not in loops:
            lines = [each.starts_line for each in tracer.instructions[first : last + 1] if each.starts_line]
            lines = lines or [tracer.lineno]
            loops[key] = [line or min(lines), range(min(lines), max(lines) + 1), 0]
        loops[key][2] += turns

    def on_graph(self, graph: Graph, gm: Any, example_inputs: list[Any]) -> None:
        session = self.session
        loops = [
            events.Loop(session.locate(code.co_filename, line, code.co_name), lines, turns)
            for (code, _), (line, lines, turns) in self._trace.loops.items()
            if graph.operators and not is_machinery(code.co_filename)
        ]
        session.emit(events.LoopsUnrolled(graph.name, loops))
