"""Graphs compared by what they compute, whatever their nodes and size symbols are called."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dynascope.recording.model import Node

_SYMBOL = re.compile(r"\b(?:s|u|zf|zuf)\d+\b")
_ACCELERATOR = "(?:cuda|xpu|mps|hpu|xla|npu|mtia)"
_DEVICE_INDEX = re.compile(
    rf"\b({_ACCELERATOR}):\d+\b|(\btype='{_ACCELERATOR}'), index=\d+|(, device=)\d+(?=, requires_grad=)"
)
_INPUTS = ("placeholder", "get_attr")
_MOST_INLINED = 10**6
MAX_ALIGNED = 4 * 10**8
"""Past this product of two stretches' lengths, they are reported as replaced without being aligned."""


class Replacement(NamedTuple):
    old: list[Node]
    new: list[Node]


def is_operator(node: Node) -> bool:
    return node.op not in (*_INPUTS, "output")


def operator_name(target: str) -> str:
    for prefix in ("torch.ops.", "torch._C._nn.", "torch.nn.functional.", "_operator.", "operator."):
        target = target.removeprefix(prefix)
    return target.removesuffix(".default")


def without_device_index(text: str) -> str:
    """Each rank has a GPU of its own, which is no difference."""
    return _DEVICE_INDEX.sub(r"\1\2\3", text)


def describe_values(node: Node) -> str:
    return ", ".join(f"{v.dtype.removeprefix('torch.')}[{', '.join(v.shape)}]" for v in node.values)


def tally(operators: Iterable[str], most: int) -> str:
    counts = Counter(operators)
    names = [name if count == 1 else f"{name} x{count}" for name, count in counts.items()]
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def signature(node: Node) -> tuple[str, str]:
    name = operator_name(node.target) if is_operator(node) else node.op
    # Some releases record `==` as __eq__, others as eq.
    return re.sub(r"^__(\w+)__$", r"\1", name), without_device_index(node.arguments)


def _subgraph(node: Node) -> str:
    return node.name.rpartition(".")[0]


def _inlined(nodes: Sequence[Node]) -> list[Node]:
    """With each subgraph's operators before every call of it, where they would stand without it."""
    bodies: dict[str, list[Node]] = {}
    for node in nodes:
        bodies.setdefault(_subgraph(node), []).append(node)
    inlined: list[Node] = []
    getters, called = {}, {""}
    for node in bodies.get("", ()):
        if node.op == "get_attr" and node.target in bodies:
            getters[node.name] = node.target
        for subgraph in (getters[name] for name in node.inputs if name in getters):
            called.add(subgraph)
            inlined += filter(is_operator, bodies[subgraph]) if len(inlined) < _MOST_INLINED else ()
        inlined.append(node)
    return inlined + [node for node in nodes if _subgraph(node) not in called and is_operator(node)]


class Alignment:
    """Which operators of one list of nodes are those of another, and which were replaced."""

    def __init__(self, old: Sequence[Node], new: Sequence[Node], *, whole: bool) -> None:
        """`whole` says that each list is one graph, so that inputs and outputs can be matched too."""
        self.pairs = _pair_inputs(old, new) if whole else []
        self.replacements: list[Replacement] = []
        if {*map(_subgraph, old)} != {*map(_subgraph, new)}:
            old, new = _inlined(old), _inlined(new)
        a, b = ([n for n in nodes if is_operator(n) or (whole and n.op == "output")] for nodes in (old, new))
        for tag, i, i_end, j, j_end in _opcodes([*map(signature, a)], [*map(signature, b)]):
            if tag == "equal":
                self.pairs += zip(a[i:i_end], b[j:j_end], strict=True)
            else:
                self.replacements.append(Replacement(a[i:i_end], b[j:j_end]))
        nested = [
            (x, y) for x, y in self.pairs if is_operator(x) and bool(_subgraph(x)) != bool(_subgraph(y))
        ]
        self.moved_in = [x for x, y in nested if _subgraph(y)]
        self.moved_out = [y for x, y in nested if _subgraph(x)]

    def rewired(self) -> Iterator[tuple[Node, Node]]:
        """Matched operators that read other values than before."""
        partner = {a.name: b.name for a, b in self.pairs}
        for a, b in self.pairs:
            if [partner.get(name) for name in a.inputs] != b.inputs:
                yield a, b

    def refilled(self) -> Iterator[tuple[Node, Node]]:
        """Matched nodes that hold another constant, or call another function of the same name."""
        return ((a, b) for a, b in self.pairs if a.digest and b.digest and a.digest != b.digest)

    def reshaped(self) -> Iterator[tuple[Node, Node]]:
        """Matched nodes whose tensors differ in shape, dtype, strides, device or need of a gradient."""
        old, new = _Layouts(), _Layouts()
        for a, b in self.pairs:
            if old.of(a) != new.of(b):
                yield a, b


class _Layouts:
    """Size symbols are hashes of variables' names, so they are renumbered in order of appearance."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def of(self, node: Node) -> list[object]:
        return [
            (
                self._sizes(v.shape),
                self._sizes(v.stride),
                v.dtype,
                without_device_index(v.device),
                v.requires_grad,
            )
            for v in node.values
        ]

    def _sizes(self, sizes: list[str]) -> list[object]:
        # SymPy orders terms by their symbols' names, so the order is left out too.
        renamed = (_SYMBOL.sub(self._rename, re.sub(r"Max\(1, (\w+)\)", r"\1", size)) for size in sizes)
        return [sorted(re.findall(r"\w+|\S", size)) for size in renamed]

    def _rename(self, match: re.Match[str]) -> str:
        return f"s{self._numbers.setdefault(match[0], len(self._numbers))}"


def _pair_inputs(old: Sequence[Node], new: Sequence[Node]) -> list[tuple[Node, Node]]:
    """By name where that is kept, which tells a - b from b - a; the others in order."""
    a, b = ({node.name: node for node in nodes if node.op in _INPUTS} for nodes in (old, new))
    pairs = [(node, b[name]) for name, node in a.items() if name in b]
    if len(a) == len(b):
        pairs += zip((a[n] for n in a if n not in b), (b[n] for n in b if n not in a), strict=True)
    return pairs


def _opcodes(a: Sequence[object], b: Sequence[object]) -> Iterator[tuple[str, int, int, int, int]]:
    start, a_end, b_end = 0, len(a), len(b)
    while start < min(a_end, b_end) and a[start] == b[start]:
        start += 1
    while start < min(a_end, b_end) and a[a_end - 1] == b[b_end - 1]:
        a_end, b_end = a_end - 1, b_end - 1
    yield "equal", 0, start, 0, start
    if a_end == b_end and sum(a[i] != b[i] for i in range(start, a_end)) * 4 < a_end - start:
        # One edit in a layer that is repeated: difflib would pair layers out of step, and slowly.
        for i in range(start, a_end):
            yield "equal" if a[i] == b[i] else "replace", i, i + 1, i, i + 1
    elif (a_end - start) * (b_end - start) > MAX_ALIGNED:
        yield "replace", start, a_end, start, b_end
    else:
        matcher = difflib.SequenceMatcher(None, a[start:a_end], b[start:b_end], autojunk=False)
        for tag, i, i_end, j, j_end in matcher.get_opcodes():
            yield tag, start + i, start + i_end, start + j, start + j_end
    yield "equal", a_end, len(a), b_end, len(b)
