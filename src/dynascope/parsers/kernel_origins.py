"""What each call in Inductor's wrapper computes, as far as a log tells.

The provenance records say so where they were switched on. Otherwise the wrapper's comments do, for Triton's
kernels and for library routines, but not for C++ kernels.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dynascope.parsers.wrapper import Wrapper
from dynascope.recording.model import Node

_HANDLES = re.compile(r"# \[Provenance debug handles\] (.*)")
_SOURCE_NODES = re.compile(r"# [\w ]*Source Nodes: \[([^\]]*)\]")
_OPERATORS = re.compile(r"# .*, Original ATen: \[([^\]]*)\]")
_FRAGMENT_NODE = re.compile(r"#\s+%(\w+) ?:.* = call_function\[")
_MAPPED_NODES = re.compile(r"#\s+\w+ => (.*)")
_PREPARATION = re.compile(r"\w*(?:stream\d*|numel|_grid\w*) = |workspace_\w+[ .]")
_VIEWS = {"permute", "t", "view", "reshape", "expand", "slice", "select", "squeeze", "unsqueeze"}
_MOST_COMMENTS = 2000


class Origin(NamedTuple):
    function: str  # The wrapper's, which makes the call.
    callee: str
    nodes: list[Node]  # Of the post-grad graph.
    captured: list[Node]  # Given only where `nodes` are not known.
    handles: list[str]  # Its names in the provenance records.


def trace_calls(
    wrapper: Wrapper, post_grad: Sequence[Node], captured: Sequence[Node], logged: Mapping[str, Sequence[str]]
) -> Iterator[Origin]:
    """`logged` has the names of post-grad nodes by callee, or by `callee:handle`."""
    lines, calls = wrapper.text.split("\n"), wrapper.numbered_calls()
    uses = Counter(callee for _, _, callee in calls)
    by_name = {node.name: node for node in post_grad if node.op == "call_function"}
    sources = {node.name: node for node in captured if node.op.startswith("call")}
    operators = {_routine(node.target) for node in by_name.values()}
    readers = _readers(post_grad)
    for line, function, callee in calls:
        comments, definition = _comments_above(lines, line), wrapper.definitions.get(callee)
        handles = _listed(_HANDLES, comments)
        names = [name for handle in handles for name in logged.get(handle, ())]
        if not names and definition is None:
            names = _only_reader(readers.get(_routine(callee), {}), "".join(lines[line - 1 : line]))
        # Inductor reuses a kernel for equal code, and then speaks of all its uses or of the first.
        elif not names and definition and uses[callee] == 1:
            above = _comments_above(lines, definition.line)
            names = (
                [*logged.get(callee, ())] or _listed(_FRAGMENT_NODE, above) or _listed(_MAPPED_NODES, above)
            )
        if function != "call" and not function.startswith("partition_"):
            names = []  # A subgraph's nodes may have the same names as the main graph's.
        nodes = [by_name[name] for name in dict.fromkeys(names) if name in by_name]
        named = [] if nodes else _source_nodes(comments, operators, is_routine=definition is None)
        yield Origin(function, callee, nodes, [sources[name] for name in named if name in sources], handles)


def _comments_above(lines: list[str], number: int) -> list[str]:
    """A launch has a few lines that prepare it between itself and its comments."""
    comments: list[str] = []
    for index in range(min(number, len(lines)) - 2, max(number - _MOST_COMMENTS, -1), -1):
        line = lines[index].strip()
        if line.startswith("#"):
            comments.append(line)
        elif comments or not _PREPARATION.match(line):
            break
    return comments[::-1]


def _listed(pattern: re.Pattern[str], comments: list[str]) -> list[str]:
    return [name for match in map(pattern.match, comments) if match for name in match[1].split(", ")]


def _source_nodes(comments: list[str], operators: set[str], *, is_routine: bool) -> list[str]:
    """A node that one of Inductor's passes made is listed too, under the name of its operator."""
    names = _listed(_SOURCE_NODES, comments)
    made_by_passes = operators - set(map(_routine, _listed(_OPERATORS, comments)))
    # Those before a routine's own node only feed it.
    return [
        name
        for name in (names[-1:] if is_routine else names)
        if name.rstrip("_0123456789") not in made_by_passes
    ]


def _readers(nodes: Sequence[Node]) -> dict[str, dict[str, set[str]]]:
    """For each routine, the nodes that call it on each of the graph's inputs, or on a view of that."""
    viewed = {node.name: node.name for node in nodes if node.op == "placeholder"}
    readers: dict[str, dict[str, set[str]]] = {}
    for node in nodes:
        if inputs := [viewed[name] for name in node.inputs if name in viewed]:
            routine = _routine(node.target)
            if routine in _VIEWS and node.inputs[0] in viewed:
                viewed[node.name] = inputs[0]
            for name in inputs:
                readers.setdefault(routine, {}).setdefault(name, set()).add(node.name)
    return readers


def _only_reader(readers: dict[str, set[str]], call: str) -> list[str]:
    """A graph's inputs keep their names in the wrapper."""
    candidates = [readers[word] for word in re.findall(r"\w+", call) if word in readers]
    common = set.intersection(*candidates) if candidates else set()
    return list(common) if len(common) == 1 else []


def _routine(name: str) -> str:
    """`mm` for `extern_kernels.mm`, `aten.mm.default` and `torch.ops.aten.mm.default`."""
    return "".join(name.removeprefix("torch.ops.").split(".")[1:2]).rstrip("_")
