"""Differences in the operators, shapes, fusions and kernels of matched graphs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from dynascope.analysis.diff_guards import changed_settings
from dynascope.analysis.difference import Difference, only_in, pair_up
from dynascope.analysis.graphs import (
    Alignment,
    Replacement,
    describe_values,
    is_operator,
    operator_name,
    tally,
    without_device_index,
)
from dynascope.analysis.parts import Part
from dynascope.analysis.passes import first_parting
from dynascope.analysis.places import Place
from dynascope.recording.model import Graph, Kernel, Node
from dynascope.text.literals import blanked, substitute
from dynascope.text.terminal import counted

_LATER_STAGES = (
    ("backend", "", "the graph that the backend runs"),
    ("forward", "forward", "the forward graph"),
    ("backward", "backward", "the backward graph"),
    ("post_grad", "forward", "the forward graph after Inductor's passes"),
    ("post_grad", "backward", "the backward graph after Inductor's passes"),
)
_OVERLOAD = r"(?<=\w)\.(Tensor|Scalar|dim)\w*$"
_WRAPPER_BODY = re.compile(
    r"^ *def (?:call|partition_\d+)\(.*?(?=^def (?:get_args|benchmark_)|\Z)", re.M | re.S
)
_DEVICE_CALL = re.compile(r"((?:_DeviceGuard|set_device|get_raw_stream)\(|\bstream)\d+")
_COMMENT_OR_INCLUDE = re.compile(r"//|#(\s|$)|#include")


def compare_graphs(
    function: str, a: Part, old: Sequence[Graph], b: Part, new: Sequence[Graph], *, whole: bool
) -> Iterator[Difference]:
    """`whole` says that each side is one graph for the same stretch of code."""
    sides = _Sides(function, a, b)
    captured = Alignment(_nodes(old, "captured", None), _nodes(new, "captured", None), whole=whole)
    found = [*sides.operators(captured, "", whole), *sides.shapes(captured)]
    yield from found
    if not whole:
        return
    x, y = old[0], new[0]
    if x.backend and y.backend and x.backend != y.backend:  # A log names only Inductor.
        yield Difference("functions", function, "another backend", x.backend, y.backend)
        return
    if not found:
        yield from first_parting(function, a, x, b, y)
    for kind, direction, label in _LATER_STAGES:
        if found:
            break  # Later graphs would repeat it.
        before, after = _nodes(old, kind, direction), _nodes(new, kind, direction)
        if before and after:
            # Under DDP a stage comes in parts, whose nodes share names.
            is_one = all(len({node.name for node in nodes}) == len(nodes) for nodes in (before, after))
            is_one &= a.recording.torch_version == b.recording.torch_version
            later = Alignment(before, after, whole=is_one)
            found = [
                *sides.operators(later, f" in {label}", is_one),
                *(sides.shapes(later) if is_one else ()),
            ]
        elif kind == "backward" and (before or after):
            found = [Difference("functions", function, f"{label} was compiled {only_in(before or None)}")]
        elif kind == "backend" and (before or after) and not (a.recording.log or b.recording.log):
            message = f"the backend rewrites the graph {only_in(before or None)}"
            found = [Difference("functions", function, message)]
        yield from found
    for direction in ("forward", "backward"):
        kernels = [[k for k in graph.kernels if k.direction == direction] for graph in (x, y)]
        if all(kernels) or all(graph.stage("post_grad", direction) for graph in (x, y)):
            yield from sides.kernels(direction, *kernels)


def compare_generated(function: str, a: Part, old: Graph, b: Part, new: Graph) -> Iterator[Difference]:
    """What is left to differ when operators and kernels are the same: Inductor's wrapper, and the options."""
    if old.options is not None and new.options is not None and old.options != new.options:
        unset = dict.fromkeys({**old.options, **new.options}, "unset")
        if changed := changed_settings(unset | old.options, unset | new.options):
            yield Difference("code", function, "the backend has other options", *changed)
    if a.recording.log or b.recording.log:
        return
    for name, part, graph in (("A", a, old), ("B", b, new)):
        if not _is_in_view(part, graph):
            yield Difference("unseen", function, f"{name} does not hold what its backend made of the graph")
    if a.recording.torch_version == b.recording.torch_version:
        lines = zip_longest(_wrapper_lines(a, old), _wrapper_lines(b, new), fillvalue="")
        if change := next((pair for pair in lines if pair[0] != pair[1]), None):
            yield Difference("code", function, "Inductor's wrapper differs", *change)


def _is_in_view(part: Part, graph: Graph) -> bool:
    """Whether the dump has the code that runs, or at least the graph that a compiler was given."""
    if graph.stage("output_code") or graph.backend == "eager":
        return True
    runs = any(file.graph == graph.name and file.steppable for file in part.recording.files)
    return not graph.unseen and (runs or bool(graph.stage("forward")))


def _wrapper_lines(part: Part, graph: Graph) -> Iterator[str]:
    """Those that run in a call, as opposed to the kernels before them and the benchmark after."""
    for stage in sorted(graph.stages, key=lambda stage: stage.direction):
        text = part.dump.read_text(stage.file) if stage.kind == "output_code" else None
        body = _WRAPPER_BODY.search(text or "")
        lines = (
            line[: len(blanked(line).partition("#")[0])].rstrip()
            for line in code_lines(body[0] if body else "")
        )
        yield from (_DEVICE_CALL.sub(r"\1", line) for line in lines if line)


def _nodes(graphs: Sequence[Graph], kind: str, direction: str | None) -> list[Node]:
    stages = (
        s for graph in graphs for s in graph.stages if s.kind == kind and direction in (None, s.direction)
    )
    return [node for stage in stages for node in (*stage.nodes, *stage.inner_nodes)]


def _call(node: Node, *, named: bool = False) -> str:
    """The node as a call, with `_` or its name for each value that it reads."""
    names = iter(node.inputs if named else ())
    arguments = substitute(r"%(?=[,\])}:]|$)", lambda _: next(names, "_"), node.arguments)
    return f"{operator_name(node.target) if is_operator(node) else 'return'}({arguments})"


def _fusion(kernel: Kernel) -> tuple[tuple[str, ...], ...]:
    """The operators of each loop nest. On the CPU, operators that were not fused may still share a kernel."""
    targets = dict(zip(kernel.nodes, map(operator_name, kernel.operators), strict=False))
    loops = kernel.loops or [kernel.nodes]
    return tuple(sorted(tuple(sorted(targets.get(node, "") for node in loop)) for loop in loops))


def _show_fusion(kernels: list[Kernel]) -> str:
    """Each loop nest in brackets, and kernels apart."""

    def loop(operators: tuple[str, ...]) -> str:
        return f"[{tally((re.sub(_OVERLOAD, '', name).removeprefix('aten.') for name in operators), 10)}]"

    return " | ".join(" ".join(map(loop, _fusion(kernel))) for kernel in kernels[:6])


def _size(kernels: list[Kernel]) -> str:
    loops = sum(len(kernel.loops) or 1 for kernel in kernels)
    return counted(len(kernels), "kernel") + (f" with {loops} loop nests" if loops > len(kernels) else "")


class _Sides:
    def __init__(self, function: str, a: Part, b: Part) -> None:
        self._function, self._a, self._b = function, a, b

    def operators(self, alignment: Alignment, where: str, whole: bool) -> Iterator[Difference]:
        for replacement in alignment.replacements:
            yield self._replaced(replacement, where)
        for moved, way in ((alignment.moved_in, "into"), (alignment.moved_out, "out of")):
            if moved:
                names = tally((operator_name(node.target) for node in moved), 4)
                places = self._places(moved[0], None) if way == "into" else self._places(None, moved[0])
                yield Difference(
                    "operators", self._function, f"{names} moved {way} a subgraph{where}", "", "", *places
                )
        if whole and not (alignment.replacements or alignment.moved_in or alignment.moved_out):
            for x, y in alignment.rewired():
                what = f"{operator_name(y.target)} reads" if is_operator(y) else "the graph returns"
                a, b = _call(x, named=True), _call(y, named=True)
                yield Difference(
                    "operators", self._function, f"{what} other values{where}", a, b, *self._places(x, y)
                )
        is_same_python = len({p.recording.python_version.rpartition(".")[0] for p in (self._a, self._b)}) == 1
        for x, y in alignment.refilled():
            if not is_operator(y):
                message = f"the constant {y.target} holds other values{where}"
                yield Difference("operators", self._function, message, "", "", *self._places(x, y))
            elif is_same_python:  # A function's digest is of its bytecode.
                message = f"{operator_name(y.target)} has other code{where}"
                yield Difference("operators", self._function, message, "", "", *self._places(x, y))

    def shapes(self, alignment: Alignment) -> Iterator[Difference]:
        """The first that differs, since the others mostly follow from it."""
        pairs = list(alignment.reshaped())
        if pairs:
            x, y = next((pair for pair in pairs if pair[0].values and pair[1].values), pairs[0])
            a, b = describe_values(x), describe_values(y)
            if a == b:
                a, b = (f"{describe_values(node)}{_layout(node)}" for node in (x, y))
            what = f"the result of {operator_name(y.target)}" if is_operator(y) else f"input {y.name}"
            others = f", and {len(pairs) - 1} more" if len(pairs) > 1 else ""
            message = f"{what} went from {a or 'no tensor'} to {b or 'no tensor'}{others}"
            if a == b:
                message = f"{what} shares its symbolic sizes with other tensors than before{others}"
            yield Difference("shapes", self._function, message, a, b, *self._places(x, y))

    def kernels(self, direction: str, old: list[Kernel], new: list[Kernel]) -> Iterator[Difference]:
        pairs = pair_up(old, new, lambda kernel: (kernel.language, _fusion(kernel)))
        lost, gained = [x for x, y in pairs if x and not y], [y for x, y in pairs if y and not x]
        if lost or gained:
            a, b = _show_fusion(lost), _show_fusion(gained)
            message = f"the {direction} graph's fusion changed"
            if _size(old) != _size(new):
                message += f" from {_size(old)} to {_size(new)}"
            places = (self._kernel_place(self._a, lost), self._kernel_place(self._b, gained))
            yield Difference("fusions", self._function, message, a, b, *places)
            return
        for x, y in pairs:
            if x and y and (change := self._code_change(x, y)):
                places = (self._kernel_place(self._a, [x]), self._kernel_place(self._b, [y]))
                yield Difference(
                    "kernels", self._function, f"{y.callee or y.name} has other code", *change, *places
                )

    def _code_change(self, x: Kernel, y: Kernel) -> tuple[str, str] | None:
        """The first line that differs."""
        if not (x.file and y.file):
            return None if x.callee == y.callee else (x.callee, y.callee)
        old, new = self._a.dump.read_text(x.file), self._b.dump.read_text(y.file)
        if old is None or new is None:
            return None
        lines = zip_longest(code_lines(old.replace(x.callee, y.callee)), code_lines(new), fillvalue="")
        return next((pair for pair in lines if pair[0].split() != pair[1].split()), None)

    def _replaced(self, replacement: Replacement, where: str) -> Difference:
        old, new = (tally((operator_name(node.target) for node in side), 4) for side in replacement)
        if old == new:
            message = "the graph returns other values" if old == "output" else f"{old} has other arguments"
        else:
            message = f"{old} became {new}" if old and new else f"{old} removed" if old else f"{new} added"
        a, b = ("; ".join(map(_call, side[:4])) for side in replacement)
        places = self._places(*(side[0] if side else None for side in replacement))
        return Difference("operators", self._function, message + where, a, b, *places)

    def _places(self, x: Node | None, y: Node | None) -> tuple[Place | None, Place | None]:
        a, b = self._a, self._b
        return a.places.maybe(a.innermost(x.stack if x else ())), b.places.maybe(
            b.innermost(y.stack if y else ())
        )

    @staticmethod
    def _kernel_place(part: Part, kernels: list[Kernel]) -> Place | None:
        return part.places.maybe(next((at for kernel in kernels for at in kernel.locations), None))


def _layout(node: Node) -> str:
    return "".join(
        f" on {v.device} with strides [{', '.join(v.stride)}]" + " requiring grad" * v.requires_grad
        for v in node.values
    )


def code_lines(source: str) -> list[str]:
    """Generated source without its comments and includes, which name paths and line numbers."""
    lines = map(str.strip, without_device_index(source).splitlines())
    return [line for line in lines if line and not _COMMENT_OR_INCLUDE.match(line)]
