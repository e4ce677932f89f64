"""Finds the branch at which Dynamo's tracing of a call went another way than eager does."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from dynascope.numerics.code import Site, places_of
from dynascope.numerics.python_lines import has_line, is_the_users, site_in_call, stepping
from dynascope.torch_internals import hooks, patching

Place = tuple[str, int]
_RETURN = 0  # Stands for the line that follows a function's last.


class TracedLines:
    """Each line that Dynamo traces, with the lines that it went on to in the same frame."""

    def __init__(self) -> None:
        self.following: dict[Place, set[int]] = {}
        self._last: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    @contextmanager
    def noting(self) -> Iterator[None]:
        thread = threading.get_ident()
        with patching.patch(hooks.TRACE_INSTRUCTION, self._on_step, lambda: threading.get_ident() == thread):
            yield

    def _on_step(self, call: patching.Call) -> None:
        tracer = call["self"]
        file = tracer.f_code.co_filename
        if tracer.instruction_pointer is None or not is_the_users(file):
            return
        instruction, last = tracer.instructions[tracer.instruction_pointer], self._last.get(tracer)
        line = getattr(instruction.positions, "lineno", None) or instruction.starts_line or last
        if line is None:
            return
        following = self.following.setdefault((file, line), set())
        if last not in (None, line):
            self.following[file, last].add(line)
        if instruction.opname in ("RETURN_VALUE", "RETURN_CONST"):
            following.add(_RETURN)
        self._last[tracer] = line


@dataclass
class _Step:
    code: CodeType
    site: Site
    following: set[int]
    caught: str = ""  # An exception that arose here.


@dataclass
class Branch:
    site: Site
    text: str


class Branches:
    """Is given an eager run to observe."""

    def __init__(self, traced: TracedLines) -> None:
        self._traced = traced.following
        self._steps: dict[Place, _Step] = {}

    @contextmanager
    def __call__(self, _: object) -> Iterator[None]:
        def enter(frame: FrameType, *_: object) -> Any:
            if not is_the_users(frame.f_code.co_filename):
                return None
            step, line = self._step(frame), frame.f_lineno

            def trace(frame: FrameType, event: str, argument: Any) -> Any:
                nonlocal step, line
                if event == "exception":
                    step.caught = argument[0].__name__
                elif event == "return":
                    step.following.add(_RETURN)
                elif frame.f_lineno != line:
                    step.following.add(line := frame.f_lineno)
                    step = self._step(frame)
                return trace

            return trace

        with stepping(enter):
            yield

    def _step(self, frame: FrameType) -> _Step:
        if (place := (frame.f_code.co_filename, frame.f_lineno)) not in self._steps:
            self._steps[place] = _Step(frame.f_code, site_in_call(frame), set())
        return self._steps[place]

    @property
    def lines(self) -> dict[Place, CodeType]:
        return {place: step.code for place, step in self._steps.items()}

    def leading_to(self, sites: Iterable[Site]) -> list[Branch]:
        """Why one of these lines is on one side only: the branch above it, after any in what that called."""
        for site in sites:
            lonely = (place for place in places_of(site) if (place in self._traced) != (place in self._steps))
            if branch := next(filter(None, map(self._above, lonely)), None):
                called = [p for p in self._parted() if branch in places_of(self._steps[p].site)[:-1]]
                return [self._describe(place) for place in [*called[:1], branch]]
        return []

    def _parted(self) -> dict[Place, list[int]]:
        """For each line after which the two sides part, the next lines that only one side ever has."""
        found = {}
        for place, step in self._steps.items():
            traced, file = self._traced.get(place, set()), place[0]
            if traced and traced != step.following:
                either = (traced ^ step.following) - {_RETURN}
                found[place] = [
                    n for n in either if ((file, n) in self._traced) != ((file, n) in self._steps)
                ]
        return {place: lines for place, lines in found.items() if lines}

    def _above(self, lonely: Place) -> Place | None:
        file, line = lonely
        starts = [
            (start, place)
            for place, lines in self._parted().items()
            if place[0] == file and has_line(self._steps[place].code, line)
            for start in lines
            if start <= line and ((file, start) in self._steps) == (lonely in self._steps)
        ]
        return max(starts)[1] if starts else None

    def _describe(self, place: Place) -> Branch:
        step, traced = self._steps[place], self._traced[place]
        own, other = (
            _going(max(a - b or a)) for a, b in ((step.following, traced), (traced, step.following))
        )
        raising = f"raises {step.caught} and " * bool(step.caught)
        return Branch(step.site, f"At line {place[1]}, eager {raising}{own}, where Dynamo's trace {other}.")


def _going(line: int) -> str:
    return "returns" if line == _RETURN else f"goes on to line {line}"
