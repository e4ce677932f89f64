"""Follows Inductor through its pre-grad, joint and post-grad passes, and keeps each change that they make."""

from __future__ import annotations

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule

from dynascope.capture.passes.naming import PassName, name_pass, name_pattern
from dynascope.capture.passes.snapshots import Camera, Snapshot
from dynascope.torch_internals import hooks
from dynascope.torch_internals.entries import Hook
from dynascope.torch_internals.patching import Call, Handler

_UNNAMED = "pattern_matcher"


@dataclass
class Step:
    """A change to the graph."""

    by: PassName | None  # None if it was made between passes.
    follows: str  # The last pass that had ended.
    patterns: Counter[str]
    before: Snapshot
    after: Snapshot


@dataclass
class Phase:
    kind: str  # pre_grad, joint or post_grad.
    direction: str
    first: Snapshot
    steps: list[Step] = field(default_factory=list)
    passes_run: int = 0


class _Underway:
    def __init__(self, kind: str, direction: str, gm: Any) -> None:
        self.camera = Camera()
        self.root = gm
        self.running: list[tuple[Any, PassName]] = []  # torch's observers, outermost first.
        self.patterns: Counter[str] = Counter()
        self.functions: dict[Any, Any] = {}  # What each observer is about to run.
        self._paths: dict[Any, str] = {}
        self._follows = ""
        self._now: Snapshot = {}
        self._now = self._snapshot(None)
        self.phase = Phase(kind, direction, self._now)

    def _snapshot(self, only: Any) -> Snapshot:
        """With `only`, other graphs that are known are taken to be as they were: there may be hundreds."""
        if only is not None and only is not self.root:
            path = self._paths[only]
            return {**self._now, path: self.camera.body(only, self._now.get(path))}
        modules = self.root.named_modules(remove_duplicate=False)
        graphs = {path: gm for path, gm in modules if isinstance(gm, GraphModule)}
        self._paths = {gm: path for path, gm in graphs.items()}
        return {path: self.camera.body(gm, self._now.get(path)) for path, gm in graphs.items()}

    def settle(self, only: Any = None) -> None:
        """What has changed is the doing of the pass that is running."""
        before, self._now = self._now, self._snapshot(only)
        patterns, self.patterns = self.patterns, Counter()
        if before != self._now:
            by = self.running[-1][1] if self.running else None
            self.phase.steps.append(Step(by, self._follows, patterns, before, self._now))

    def enter(self, observer: Any) -> None:
        gm, name = observer.gm, name_pass(observer.passname, self.functions.pop(observer, None))
        if gm not in self._paths:
            # A pass may return a new module. Any other graph is a pattern that is being traced.
            if self.running or _inputs(gm) != _inputs(self.root):
                return
            self.root = gm
        if self.running:
            outer = self.running[-1][1]
            if name.name in (_UNNAMED, outer.name) or not outer.slot:
                return
            name = PassName(f"{outer.name}/{name.name}", outer.slot, outer.code)
        self.settle(gm)
        self.running.append((observer, name))
        self.phase.passes_run += 1

    def leave(self, observer: Any) -> None:
        if self.running and self.running[-1][0] is observer:
            self.settle(observer.gm if observer.gm in self._paths else None)
            self._follows = self.running.pop()[1].name

    def knows(self, graph: Any) -> bool:
        return graph.owning_module in self._paths


def _inputs(gm: Any) -> list[str]:
    return [node.name for node in gm.graph.find_nodes(op="placeholder")]


class _Thread(threading.local):
    underway: _Underway | None = None
    is_in_passes = False


class Follower:
    def __init__(
        self, attempt: Callable[[], AbstractContextManager[None]], deliver: Callable[[Phase], None]
    ) -> None:
        """`deliver` gets each phase as it ends, by an error too."""
        self._attempt, self._deliver = attempt, deliver
        self._thread = _Thread()

    def handlers(self) -> Iterator[tuple[Hook, Handler]]:
        yield hooks.LOWER_GRAPH, self._around_lowering
        yield from (
            (hook, functools.partial(self._around_phase, kind)) for kind, hook in hooks.PHASES.items()
        )
        yield from (
            (hook, self._before_function) for hook in (hooks.APPLY_GRAPH_PASS, hooks.APPLY_MODULE_PASS)
        )
        yield hooks.ENTER_PASS, functools.partial(self._tell, _Underway.enter)
        yield hooks.LEAVE_PASS, functools.partial(self._tell, _Underway.leave)
        yield from ((hook, self._before_pattern) for hook in hooks.PATTERNS.values())

    def _around_lowering(self, call: Call) -> Iterator[None]:
        """Inductor turns views into reshapes before the first post-grad pass."""
        thread = self._thread
        outer = thread.underway, thread.is_in_passes
        thread.underway, thread.is_in_passes = None, False
        with self._attempt():
            direction = "backward" if call.kwargs.get("is_backward") else "forward"
            thread.underway = _Underway("post_grad", direction, call["gm"])
        yield
        thread.underway, thread.is_in_passes = outer

    def _around_phase(self, kind: str, call: Call) -> Iterator[None]:
        thread = self._thread
        if thread.is_in_passes:
            return  # A subgraph's.
        if kind != "post_grad":
            with self._attempt():
                thread.underway = _Underway(kind, "", call["gm"])
        thread.is_in_passes = True
        yield
        underway, thread.underway, thread.is_in_passes = thread.underway, None, False
        if underway:
            with self._attempt():
                underway.root = call.result if isinstance(call.result, GraphModule) else underway.root
                underway.settle()
                self._deliver(underway.phase)

    def _before_function(self, call: Call) -> None:
        if underway := self._thread.underway:
            underway.functions[call["self"]] = call["pass_fn"]

    def _tell(self, method: Callable[[_Underway, Any], None], call: Call) -> None:
        if underway := self._thread.underway:
            with self._attempt():
                method(underway, call["self"])

    def _before_pattern(self, call: Call) -> None:
        if (underway := self._thread.underway) and underway.knows(call["graph"]):
            with self._attempt():
                name = name_pattern(call["self"])
                underway.patterns[name] += 1
                if isinstance(call["self"], hooks.PATTERNS["lowering"].owner()):
                    underway.camera.note_lowering(name, call["match"])
