"""Finds the user's line, in an eager run, of an operator, a change to an object or an exception."""

from __future__ import annotations

import bisect
import inspect
import linecache
import os
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

import torch

import dynascope
from dynascope.capture.sources import TORCH_FOLDER
from dynascope.numerics.code import Code, Site, site_of
from dynascope.numerics.reach import Scene
from dynascope.torch_internals import dispatch

_NOT_THE_USERS = (TORCH_FOLDER, os.path.dirname(dynascope.__file__) + os.sep)


def is_the_users(file: str) -> bool:
    return not file.startswith(_NOT_THE_USERS)


def _site(frames: Iterable[tuple[FrameType, int]]) -> Site:
    """`frames` begin with the outermost."""
    own = (pair for pair in frames if is_the_users(pair[0].f_code.co_filename))
    return Site("".join(traceback.StackSummary.extract(own).format()))


def _within_the_call(frame: FrameType | None) -> list[tuple[FrameType, int]]:
    frames = []
    while frame and frame.f_globals.get("__name__") != "dynascope.numerics.whole_call":
        frames.append((frame, frame.f_lineno))
        frame = frame.f_back
    return frames[::-1]


def site_in_call(frame: FrameType) -> Site:
    return _site(_within_the_call(frame))


def site_of_caller() -> Site:
    return site_in_call(sys._getframe())


@contextmanager
def stepping(trace: Callable[..., Any]) -> Iterator[None]:
    """Does nothing under a debugger, whose trace function must stay."""
    if sys.gettrace():
        yield
        return
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def raised_at(error: BaseException) -> Site:
    """The user's line, and never one of the code that was generated from it."""
    frames = list(traceback.walk_tb(error.__traceback__))
    nodes = [frame.f_locals["node"] for frame, _ in frames if frame.f_code is Code.run.__code__]
    return site_of(nodes[-1]) if nodes else _site(pair for pair in frames if not _is_generated(pair[0]))


def _is_generated(frame: FrameType) -> bool:
    is_graph = str(frame.f_globals.get("__name__", "torch.")).startswith("torch.")
    return is_graph or os.path.basename(frame.f_code.co_filename).startswith("__transformed_code")


def defined_at(function: Any) -> Site:
    function = getattr(function, "forward", function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return Site()
    return site_in(code, code.co_firstlineno)


def site_in(code: CodeType, line: int) -> Site:
    return Site("".join(traceback.format_list([(code.co_filename, line, code.co_name, None)])))


def has_line(code: CodeType, line: int) -> bool:
    return any(line == each for *_, each in code.co_lines())


class OperatorSites:
    """Says where the running operator stands, and notes each autograd function that one runs in."""

    def __init__(self) -> None:
        self.functions: dict[Any, Site] = {}
        self._forwards: dict[Any, Any] = {}
        kinds = torch.autograd.Function.__subclasses__()
        for kind in kinds:
            kinds += kind.__subclasses__()
            self._forwards.setdefault(getattr(inspect.unwrap(kind.forward), "__code__", None), kind)
        self._numbers: list[int] = []
        self._sites: list[Site] = []

    def __call__(self) -> Site:
        number, name = dispatch.running_autograd_node()
        if (index := bisect.bisect_right(self._numbers, number)) < len(self._numbers) and number >= 0:
            return replace(self._sites[index], direction="backward", part_of=name)
        frames = _within_the_call(sys._getframe())
        for depth, (frame, _) in enumerate(frames):
            if kind := self._forwards.get(frame.f_code):
                self.functions.setdefault(kind, _site(frames[:depth]))
        # By now autograd has numbered the operator's node.
        self._numbers.append(dispatch.next_sequence_number())
        self._sites.append(_site(frames))
        return self._sites[-1]


class LineWatch:
    """Steps through a call, to find the last line that changes what is at `path`, or else its `return`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.changed_at: Site | None = None
        self.returned_at: Site | None = None

    @contextmanager
    def __call__(self, scene: Scene) -> Iterator[None]:
        known = [
            path
            for path in scene.values
            if self._path.startswith(path) and self._path[len(path) :][:1] in ".["
        ]
        nearest = max(known, key=len, default="")
        holders = [holder for holder, _ in scene.holders if nearest and holder.path == nearest]
        owner = scene.owners.get(self._path if self._path in scene.owners else nearest)

        def look() -> list[Any]:
            own = enumerate(owner.read()) if owner else ()
            held = [_mark(value) for at, (key, value) in own if owner and owner.spell(at, key) == nearest]
            return [
                held if owner else _mark(scene.values.get(nearest)),
                *([(_mark(key), _mark(value)) for key, value in holder.read()] for holder in holders),
            ]

        last: tuple[list[Any], list[tuple[FrameType, int]]] = look(), []

        def trace(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal last
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            if not is_the_users(frame.f_code.co_filename) or package in sys.stdlib_module_names:
                return None
            now, frames = look(), _within_the_call(frame)
            if now != last[0] and last[1]:
                self.changed_at = _site(last[1])
            if event == "return":
                self.returned_at = _site(frames) if _is_outermost(frames) else self.returned_at
                frames = frames[:-1]
            last = now, frames
            return trace

        with stepping(trace):
            yield


def _mark(value: Any) -> Any:
    """A number that has gone may leave its address to the next."""
    if type(value) is random.Random:
        return value.getstate()
    return repr(value) if type(value) in (int, float, str) else id(value)


def _is_outermost(frames: list[tuple[FrameType, int]]) -> bool:
    return not any(is_the_users(frame.f_code.co_filename) for frame, _ in frames[:-1])


class Assignment:
    """Steps through a call, to find the line that last set a variable to `value` before `place` named it."""

    def __init__(self, place: tuple[str, int], value: float) -> None:
        self._place, self._value = place, value
        self._names = set(re.findall(r"\w+", linecache.getline(*place)))
        self.found: tuple[str, Site] | None = None

    def __call__(self, _: object) -> AbstractContextManager[None]:
        return stepping(self._enter)

    def _holding(self, frame: FrameType) -> set[str]:
        named = ((name, value) for name, value in frame.f_locals.items() if name in self._names)
        return {name for name, value in named if type(value) is type(self._value) and value == self._value}

    def _enter(self, frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_filename != self._place[0] or not has_line(frame.f_code, self._place[1]):
            return None
        last, lines = frame.f_lineno, dict.fromkeys(self._holding(frame), 0)  # Zero for an argument.

        def trace(frame: FrameType, *_: object) -> Any:
            nonlocal last, lines
            lines, last = {name: lines.get(name, last) for name in self._holding(frame)}, frame.f_lineno
            if last == self._place[1] and len(lines) == 1 and all(lines.values()) and not self.found:
                self.found = next((name, site_in(frame.f_code, line)) for name, line in lines.items())
            return trace

        return trace
