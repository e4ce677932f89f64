"""Records what each pass changed, with a few lines around it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator

from dynascope.analysis.graphs import without_device_index
from dynascope.builder import events
from dynascope.capture.observer import Observer
from dynascope.capture.passes.changes import Pair, side_by_side
from dynascope.capture.passes.following import Follower, Phase, Step
from dynascope.capture.passes.snapshots import Row, Snapshot
from dynascope.recording.model import DiffLine, Pass
from dynascope.text.terminal import clip

_CONTEXT = 2
_LONGEST_LINE = 2000
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Passes(Observer):
    def start(self) -> None:
        session = self.session
        if session.options.passes:
            follower = Follower(lambda: session.attempt("following Inductor's passes"), self._record)
            for hook, handler in follower.handlers():
                session.around(hook, handler)

    def _record(self, phase: Phase) -> None:
        session = self.session
        with session.lock:
            if graph := session.current_graph():
                passes = [self._describe(phase, step) for step in phase.steps]
                session.emit(events.PassesRan(graph.name, phase.passes_run, [p for p in passes if p.lines]))
                session.save()

    def _describe(self, phase: Phase, step: Step) -> Pass:
        described = Pass(step.by.name if step.by else "", phase.kind, phase.direction, follows=step.follows)
        described.patterns = dict(step.patterns)
        described.before, described.after = _digest(step.before), _digest(step.after)
        if step.by:
            described.slot = step.by.slot
            if code := step.by.code:
                described.location = self.session.locate(code.co_filename, code.co_firstlineno, code.co_name)
        for path in {**step.before, **step.after}:
            old, new = step.before.get(path), step.after.get(path)
            if old is not new:
                pairs = list(side_by_side(old.rows if old else (), new.rows if new else ()))
                described.lines += self._hunks(path, pairs)
        return described

    def _hunks(self, subgraph: str, pairs: list[Pair]) -> Iterator[DiffLine]:
        changed = [at for at, pair in enumerate(pairs) if pair.change]
        near = {at + step for at in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
        shown = sorted(at for at in near if 0 <= at < len(pairs))
        if subgraph and shown:
            yield DiffLine("subgraph", subgraph)
        for at in shown:
            if at and at - 1 not in near:
                yield DiffLine("gap")
            change, old, new = pairs[at]
            stacks = (self.session.parse_stack(row.stack_trace) if row else [] for row in (old, new))
            line = DiffLine(change, self._text(old), self._text(new), *stacks)
            if not change:
                line.new, line.new_stack = "", []
            yield line

    def _text(self, row: Row | None) -> str:
        return clip(self.session.shorten(_ADDRESS.sub("", row.text)), _LONGEST_LINE) if row else ""


def _digest(snapshot: Snapshot) -> str:
    text = "\n".join(f"{row.name}={row.call}" for body in snapshot.values() for row in body.rows)
    return hashlib.sha256(without_device_index(_ADDRESS.sub("", text)).encode(errors="replace")).hexdigest()[
        :16
    ]
