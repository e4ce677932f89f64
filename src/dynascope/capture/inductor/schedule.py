"""Follows Inductor's scheduler as it writes the wrapper, to learn which operations end in which call.

torch's own kernel-to-node table needs settings that change its output, and is empty for a lazy backward.
Every backend announces a call in the same way, so watching the wrapper assumes nothing about the device.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any

import sympy
from torch import Tensor
from torch._inductor.virtualized import V

from dynascope.builder import events
from dynascope.capture.inductor.refusals import leader
from dynascope.parsers.wrapper import COPY
from dynascope.recording.model import Location
from dynascope.torch_internals import hooks, patching

# Extern nodes that only unpack a result or compute with sizes.
_NOT_CALLS = ("MultiOutput", "Assert", "Dynamic")
_VALUES = (Tensor, list, tuple)  # As opposed to sizes, which the wrapper computes.


@dataclass
class _Call:
    callee: str
    function: str  # The wrapper's function that makes the call.
    extern: bool
    groups: list[list[Any]]  # The FX nodes of each fused loop nest. One C++ kernel can hold several.
    enclosing: Any  # In a subgraph, such as a branch of torch.cond, the main graph's node that runs it.
    operations: list[str]
    reads: list[str]
    writes: list[str]
    leaders: list[str]
    writers: dict[str, int]
    is_users: bool  # A Triton kernel that the user wrote.


@dataclass
class Schedule:
    calls: list[_Call] = field(default_factory=list)
    bodies: dict[str, str] = field(default_factory=dict)  # Each kernel's definition, by callee.
    types: dict[str, str] = field(default_factory=dict)  # Such as float32[8, 16], by buffer.
    outputs: list[str] = field(default_factory=list)
    parts: dict[str, list[str]] = field(default_factory=dict)  # Buffers that are views of others together.
    running: list[Any] = field(default_factory=list)  # The FX node of each extern call being written.
    lines_seen: dict[Any, int] = field(default_factory=dict)  # By wrapper; subgraphs may have their own.
    edges: list[events.Edge] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)

    def follow(
        self, scheduler: Any, attempt: Callable[[], AbstractContextManager[object]], undo: ExitStack
    ) -> None:
        """Watch one scheduler. Only this instance is touched."""
        follower = _Follower(self, scheduler)

        def entering(call: patching.Call) -> None:
            with attempt():
                follower.begin(call["node"])

        def flushing(call: patching.Call) -> Iterator[None]:
            with attempt():
                follower.settle()
            yield
            if call.error is None:
                with attempt():
                    follower.flushed()

        undo.enter_context(patching.patch(hooks.ENTER_NODE, entering, owner=scheduler))
        undo.enter_context(patching.patch(hooks.FLUSH_NODES, flushing, owner=scheduler))

    def as_data(self, parse_stack: Callable[[str | None], list[Location]]) -> events.Schedule:
        def describe(node: Any) -> events.FusedNode:
            target = node.target.__name__ if inspect.isroutine(node.target) else str(node.target)
            return events.FusedNode(node.name, target, parse_stack(node.meta.get("stack_trace")))

        calls = [
            events.KernelCall(
                call.callee,
                call.function,
                call.extern,
                [[describe(node) for node in group] for group in call.groups],
                call.enclosing.name if call.enclosing else "",
                call.operations,
                call.reads,
                call.writes,
                leaders=call.leaders,
                writers=call.writers,
            )
            for call in self.calls
        ]
        return events.Schedule(
            calls, self.bodies, self.types, self.outputs, edges=self.edges, sizes=self.sizes
        )

    def close(self) -> None:
        """Complete each call's nodes, and keep only the buffers that outlive their call."""
        claimed = {node for call in self.calls for group in call.groups for node in group}
        # Such a call is among the origins of whatever feeds it, as are the empty tensors that it fills.
        users = {node for call in self.calls if call.is_users for group in call.groups for node in group}
        users |= {
            source for node in users for source in node.all_input_nodes if "empty" in str(source.target)
        }
        for call in self.calls:
            if not (call.extern or call.is_users):
                groups = (_with_inlined(group, claimed) for group in call.groups)
                call.groups = [[node for node in group if node not in users] for group in groups]
        self.outputs += self._whole(V.graph.get_output_names())
        for call in self.calls:
            call.reads = [name for name in self._whole(call.reads) if name not in call.writes]
        used = {*self.outputs, *(name for call in self.calls for name in call.reads)}
        for call in self.calls:
            call.writes = [name for name in call.writes if name in used]

    def _whole(self, names: list[str]) -> list[str]:
        found = [part for name in names for part in self.parts.get(name, [name])]
        return list(dict.fromkeys(found))


class _Follower:
    """A call written while a node is current is that node's. One written in a flush is all the waiting's."""

    def __init__(self, schedule: Schedule, scheduler: Any) -> None:
        self._schedule = schedule
        self._scheduler = scheduler
        self._depth = len(schedule.running)
        self._current: Any = None
        self._waiting: list[Any] = []

    def begin(self, node: Any) -> None:
        self.settle()
        self._current = node
        if node.is_extern():
            self._schedule.running[self._depth :] = _fx_nodes(node)[:1]

    def settle(self) -> None:
        node = self._current
        callees = self._new_callees()
        if node is None or not self._scheduler.completed_operations.issuperset(node.get_operation_names()):
            return
        self._current = None
        del self._schedule.running[self._depth :]
        kind = type(node.node).__name__
        if callees:
            self._record(callees, [node], extern=False, is_users=node.is_extern())
        elif type(node).__name__.startswith("Nop"):
            if parts := self._schedule._whole(self._reads([node])):
                self._schedule.parts.update(dict.fromkeys(node.get_buffer_names(), parts))
        elif not node.is_extern():
            self._waiting.append(node)
        elif not kind.startswith(_NOT_CALLS):
            callee = COPY if kind == "DeviceCopy" else getattr(node.node, "python_kernel_name", None)
            self._record([callee or kind], [node], extern=True)
        elif reads := self._reads([node]):
            self._extend_writer(reads[0], list(node.get_buffer_names()))

    def flushed(self) -> None:
        self._record(self._new_callees(), self._waiting, extern=False)
        self._waiting = []

    def _new_callees(self) -> list[str]:
        wrapper = V.graph.wrapper_code
        lines = wrapper.lines[self._schedule.lines_seen.get(wrapper, 0) :]
        self._schedule.lines_seen[wrapper] = len(wrapper.lines)
        for line in lines:
            if hasattr(line, "kernel_body"):
                self._schedule.bodies[line.kernel_name] = line.kernel_body
        return [line.kernel_name for line in lines if type(line).__name__ == "KernelCallLine"]

    def _record(self, callees: list[str], nodes: list[Any], *, extern: bool, is_users: bool = False) -> None:
        for callee in callees:
            writes = [name for node in nodes for name in node.get_buffer_names()]
            self._schedule.calls.append(
                _Call(
                    callee=callee,
                    function=V.graph.wrapper_code.launcher_fn_name,
                    extern=extern,
                    is_users=is_users,
                    groups=[_fx_nodes(node) for node in nodes],
                    enclosing=self._schedule.running[0] if self._depth else None,
                    operations=[part.get_name() for node in nodes for part in node.get_nodes()],
                    reads=self._reads(nodes),
                    writes=writes,
                    leaders=[leader(node) for node in nodes],
                    writers={name: at for at, node in enumerate(nodes) for name in node.get_buffer_names()},
                )
            )
            self._note_types(writes + self._schedule.calls[-1].reads)

    def _extend_writer(self, whole: str, pieces: list[str]) -> None:
        writer = next((call for call in reversed(self._schedule.calls) if whole in call.writes), None)
        if writer:
            writer.writes += pieces
            self._note_types(pieces)

    def _reads(self, nodes: list[Any]) -> list[str]:
        # A WeakDep only orders two nodes; no data passes.
        reads = (read for node in nodes for read in node.read_writes.reads)
        return sorted({read.name for read in reads if type(read).__name__ != "WeakDep"}, key=_by_number)

    def _note_types(self, names: list[str]) -> None:
        for name in names:
            if name not in self._schedule.types:
                real_name = self._scheduler.mutation_real_name.get(name, name)
                self._schedule.types[name] = _describe(V.graph.try_get_buffer(real_name))
                if real_name == name and (size := _bytes(V.graph.try_get_buffer(name))):
                    self._schedule.sizes[name] = size
                if real_name != name and real_name in V.graph.graph_inputs:
                    self._schedule.types[name] += f" into {real_name}"
                    self._schedule.outputs.append(name)


def _fx_nodes(node: Any) -> list[Any]:
    # An extern call's origins also list the pending operators that fed it, which other kernels compute.
    if node.is_extern() and (own := getattr(node.node, "fx_node", None)) is not None:
        return [own]
    origins = (origin for part in node.get_nodes() if part.node for origin in part.node.get_origins())
    graph = V.graph.module.graph  # A subgraph's origins include its caller's.
    return sorted({origin for origin in origins if origin.op == "call_function" and origin.graph is graph})


def _with_inlined(group: list[Any], claimed: set[Any]) -> list[Any]:
    """Older torch forgets the origins of what a kernel computes behind a view. No other kernel has them."""
    found, pending = set(group), list(group)
    while pending:
        for source in pending.pop().all_input_nodes:
            is_result = source.target is operator.getitem and source.args[0] in claimed
            computes = source.op == "call_function" and isinstance(source.meta.get("val"), _VALUES)
            if computes and not is_result and source not in claimed and source not in found:
                found.add(source)
                pending.append(source)
    return sorted(found)


def _describe(buffer: Any) -> str:
    try:
        return f"{str(buffer.get_dtype()).removeprefix('torch.')}[{', '.join(map(str, buffer.get_size()))}]"
    except (AttributeError, NotImplementedError):  # Not a tensor: a size, a tuple of results, an effect.
        return ""


def _bytes(buffer: Any) -> int:
    """At the sizes of the call being compiled, found without adding a guard. Zero if they are not known."""
    try:
        count, itemsize = sympy.sympify(buffer.get_layout().storage_size()), buffer.get_dtype().itemsize
    except (AttributeError, NotImplementedError):
        return 0
    shapes = V.graph.sizevars.shape_env
    values = shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    count = count.xreplace(values) if count.free_symbols else count
    return int(count) * itemsize if sympy.sympify(count).is_number else 0


def _by_number(name: str) -> tuple[str, int, str]:
    return name.rstrip("0123456789"), len(name), name
