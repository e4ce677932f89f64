"""Plain names for graph breaks.

torch rewords its messages in every release. These kinds stay, so that runs on two releases compare.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from dynascope.recording.model import GraphBreak, Location


class BreakCause(NamedTuple):
    kind: str
    title: str
    callee: str = ""


# Each is searched for in "reason\ncontext"; the first match wins. {} stands for the thing that was called.
_BREAKS = [
    (
        r"^Data-dependent (branching|assertion)|^generic_jump",
        "data_dependent_branch",
        "data-dependent branch",
    ),
    (r"^.*Tensor\.tolist\(\)|call_method .* tolist ", "tolist", ".tolist() reads a tensor's values"),
    (
        r"^.*Tensor\.item\(\)|_local_scalar_dense|\nbuiltin (bool|int|float) \[[^,\]]*TensorVariable",
        "item",
        "a tensor's value is read, as by .item()",
    ),
    (r"^Data dependent operator", "item", "{} gives Python a result that depends on a tensor's values"),
    (r"^.*one_hot` with data-dependent", "dynamic_output_shape", "one_hot counts the classes in its input"),
    (
        r"^HOP: Unsafe side effect|^HigherOrderOperator: Mutating a variable",
        "side_effect",
        "a function that is traced whole changes an object outside it",
    ),
    (r"^Dynamic shape operator", "dynamic_output_shape", "the output shape of {} depends on data"),
    (r"builtin print\b|<built-in function print>", "print", "call to print"),
    (r"^.*Logger", "logging", "call to a logger"),
    (r"warnings, qualname: warn\b", "logging", "call to warnings.warn"),
    (r"^Observed exception", "exception", "an exception is raised"),
    (r"^.*torch\._dynamo\.(graph_break|step_unsupported|skip_frame)\(\)", "explicit", "explicit graph break"),
    (r"^.*compiler\.disable\(\)", "disabled", "call to {}, which is under torch.compiler.disable"),
    (r"^.*Tensor\.backward\(\)", "backward", "call to .backward()"),
    (
        r"^Attempted to (call|inline) function marked as skipped|^Failed to trace builtin operator"
        r"|^Unsupported (function|method) call|^torch\.\* op returned non-Tensor"
        r"|^Call to a time function",
        "unsupported_call",
        "unsupported call to {}",
    ),
    (
        r"^.*(Could not guard on data-dependent|Could not extract specialized integer)",
        "data_dependent_size",
        "a decision depends on the data",
    ),
]

_CALLEES = [
    r"module: (?P<owner>[\w.]+), qualname: (?P<name>[\w.<>]+)",
    r"qualname: (?P<name>[\w.<>]+)",
    r"^builtin (?P<name>\w+)",
    r"^call_method \w+\((?:<class ')?(?P<owner>[\w.]*)[^)]*\) (?P<name>\w+)",
    r"target: <built-in (?:function|method) (?P<name>\w+)",
    r"<(?:built-in )?(?:function|method) (?:[\w.]+\.<locals>\.)*(?P<name><lambda>|[\w.]+)",
    r"^Called `(?P<name>[\w.]+)\(",
    r"^(?P<name>aten\.\w+)",
    r"^call_function \w+\((?P<name>[\w.]+)",
]


_DISTRIBUTION = re.compile(r"torch[/\\]distributions[/\\]distribution\.py$")
_STANDARD_LIBRARY = re.compile(r"[/\\](?:python3\.\d+t?|Lib)[/\\](\w+)(?:\.py$|[/\\])")
_VALIDATING = ("__init__", "_validate_sample")


def _beneath(found: GraphBreak) -> list[Location]:
    return [at for at in (found.inside, *found.stack[-1:]) if at]


def break_cause(found: GraphBreak) -> BreakCause:
    text, callee = f"{found.reason[:300]}\n{found.context[:500]}", _callee(found.context[:500])
    kind, title = next((each[1:] for each in _BREAKS if re.search(each[0], text)), ("other", ""))
    if any(_DISTRIBUTION.search(at.file) and at.function in _VALIDATING for at in _beneath(found)):
        return BreakCause("validation", "torch.distributions checks the values of its arguments")
    unknowns = {value.kind for value in found.values}
    if kind.startswith("data_dependent") and unknowns == {"size"}:
        title = "a decision depends on a size known only at run time"
    elif kind == "data_dependent_size" and unknowns:
        kind, title = "data_dependent_value", "a decision depends on a tensor's value"
    library = next(filter(None, (_STANDARD_LIBRARY.search(at.file) for at in _beneath(found))), None)
    if library and kind == "unsupported_call" and not callee.startswith(f"{library[1]}."):
        title = f"Python's module {library[1]} cannot be traced here: {title}"
    return BreakCause(kind, title.format(callee) or found.reason, callee)


def _callee(context: str) -> str:
    for pattern in _CALLEES:
        if match := re.search(pattern, context):
            owner = match.groupdict().get("owner")
            return f"{owner}.{match['name']}" if owner and owner != "None" else match["name"]
    return "a function"
