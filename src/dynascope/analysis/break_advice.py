"""Plain names and usual cures for graph breaks.

torch rewords its messages in every release. These kinds stay, so that runs on two releases compare.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from dynascope.recording.model import GraphBreak


class BreakCause(NamedTuple):
    kind: str
    title: str
    remedy: str


# Each is searched for in "reason\ncontext"; the first match wins. {} stands for the thing that was called.
_BREAKS = [
    (
        r"^Data-dependent (branching|assertion)|^generic_jump",
        "data_dependent_branch",
        "data-dependent branch",
        "select with torch.where(cond, a, b) or torch.cond; for a check, use torch._assert_async(cond)",
    ),
    (
        r"^.*Tensor\.tolist\(\)|call_method .* tolist ",
        "tolist",
        ".tolist() reads a tensor's values",
        "keep the values in a tensor, or convert them outside the compiled function",
    ),
    (
        r"^.*Tensor\.item\(\)|_local_scalar_dense|\nbuiltin (bool|int|float) \[[^,\]]*TensorVariable",
        "item",
        "a tensor's value is read, as by .item()",
        "keep it a tensor, or set torch._dynamo.config.capture_scalar_outputs = True",
    ),
    (
        r"^Dynamic shape operator",
        "dynamic_output_shape",
        "the output shape of {} depends on data",
        "mask with torch.where, or set torch._dynamo.config.capture_dynamic_output_shape_ops = True",
    ),
    (
        r"builtin print\b|<built-in function print>",
        "print",
        "call to print",
        "remove it, or defer it with torch._dynamo.config.reorderable_logging_functions.add(print)",
    ),
    (
        r"^.*Logger",
        "logging",
        "call to a logger",
        "put it under `if not torch.compiler.is_compiling():`, or log outside the compiled function",
    ),
    (
        r"warnings, qualname: warn\b",
        "logging",
        "call to warnings.warn",
        "put it under `if not torch.compiler.is_compiling():`, or warn outside the compiled function",
    ),
    (
        r"^Observed exception",
        "exception",
        "an exception is raised",
        "check whether the same call raises without torch.compile",
    ),
    (
        r"^.*torch\._dynamo\.(graph_break|step_unsupported|skip_frame)\(\)",
        "explicit",
        "explicit graph break",
        "remove the call if it is no longer needed",
    ),
    (
        r"^.*compiler\.disable\(\)",
        "disabled",
        "call to {}, which is under torch.compiler.disable",
        "remove the decorator, or move the call out of the compiled function",
    ),
    (
        r"^.*Tensor\.backward\(\)",
        "backward",
        "call to .backward()",
        "compile the forward pass and the loss only: the backward graph is compiled with them",
    ),
    (
        r"^Attempted to (call|inline) function marked as skipped|^Failed to trace builtin operator"
        r"|^Unsupported (function|method) call|^torch\.\* op returned non-Tensor",
        "unsupported_call",
        "unsupported call to {}",
        "call it outside the compiled function and pass the result in, or make it a torch.library.custom_op",
    ),
    (
        r"^.*(Could not guard on data-dependent|Could not extract specialized integer)",
        "data_dependent_size",
        "a decision depends on a size known only at run time",
        "state what is known of the size with torch._check(...)",
    ),
]

_CALLEES = [
    r"module: (?P<owner>[\w.]+), qualname: (?P<name>[\w.<>]+)",
    r"qualname: (?P<name>[\w.<>]+)",
    r"^builtin (?P<name>\w+)",
    r"^call_method \w+\((?:<class ')?(?P<owner>[\w.]*)[^)]*\) (?P<name>\w+)",
    r"target: <built-in (?:function|method) (?P<name>\w+)",
    r"<(?:built-in )?(?:function|method) (?:[\w.]+\.<locals>\.)*(?P<name><lambda>|[\w.]+)",
    r"^(?P<name>aten\.\w+)",
    r"^call_function \w+\((?P<name>[\w.]+)",
]
_EMPTY_HINTS = ("This graph break is fundamental", "It may be possible to write", "This graph break may")


def break_cause(found: GraphBreak) -> BreakCause:
    text = f"{found.reason[:300]}\n{found.context[:500]}"
    for pattern, kind, title, remedy in _BREAKS:
        if re.search(pattern, text):
            if kind == "explicit" and found.stack[-1:] not in ([], [found.location]):
                remedy = "none is needed: torch makes this break on purpose"
            elif "DistributedDataParallel" in text or any("/nn/parallel/" in at.file for at in found.stack):
                remedy = "compile the module first, then wrap it in DistributedDataParallel"
            return BreakCause(kind, title.format(_callee(found.context[:500])), remedy)
    hint = next((hint for hint in found.hints if not hint.startswith(_EMPTY_HINTS)), "")
    return BreakCause("other", found.reason, " ".join(hint.split()) or "move it out of the compiled function")


def _callee(context: str) -> str:
    for pattern in _CALLEES:
        if match := re.search(pattern, context):
            owner = match.groupdict().get("owner")
            return f"{owner}.{match['name']}" if owner and owner != "None" else match["name"]
    return "a function"
