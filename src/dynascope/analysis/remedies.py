"""Plain names and usual cures for graph breaks and recompiles.

torch rewords its messages in every release. These kinds stay, so that runs on two releases compare.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from dynascope.recording.model import UNKNOWN_VALUE, GraphBreak, GuardFailure
from dynascope.text.changes import describe_change
from dynascope.text.literals import blanked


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


_SETTINGS = {
    "grad_mode": "expected once if you both train and evaluate; else call it under one grad mode",
    "inference_mode": "use either torch.no_grad() or torch.inference_mode() throughout, not both",
    "autocast": "call it always inside or always outside torch.autocast, with one dtype",
}
_RECOMPILES = {
    "shape_condition": "keep sizes on one side of this condition, or do not branch on the size",
    "dimensions": "give the tensor the same number of dimensions on every call",
    "stride": "call .contiguous() on the tensor before passing it",
    "dtype": "convert the tensor to one dtype before the call",
    "device": "move the tensor to one device before the call",
    "requires_grad": "make requires_grad the same on every call, for instance with .detach()",
    "dispatch_keys": "create and use the tensor under the same mode (inference_mode, autocast) on every call",
    "length": "pad it to one length, or pass its items as one stacked tensor",
    "type": "pass the same type on every call",
    "identity": "create the object once and reuse it",
    "wrapper": "functions under one wrapper share its cache: compile the inner one, or raise recompile_limit",
    "keys": "give it the same keys on every call",
    "attribute": "set the attribute before the first call",
    "aliasing": "pass distinct tensors on every call (.clone()), or the same ones on every call",
    "unread": "keep it the same on every call, or read it outside the compiled function and pass it in",
    "freed": "keep the object alive, or create it once and reuse it",
    "backend": "call torch.compile on this function once, with one backend and one set of options",
}


def recompile_remedy(failure: GuardFailure) -> str:
    if failure.kind == "global_state":
        return _SETTINGS.get(failure.subject, "choose this setting once, before the first compiled call")
    if failure.kind == "shape_condition" and re.match(r"2 <= |.* != [01]$", failure.old):
        return "sizes 0 and 1 are compiled apart: pad to 2, or torch._dynamo.decorators.mark_unbacked(t, dim)"
    if failure.subject.startswith("___stack"):
        return "remove the graph break before it: its result reaches the next graph as a guarded input"
    if failure.kind == "shape":
        sizes = zip(*(text.strip("[]").split(", ") for text in (failure.old, failure.new)), strict=False)
        dims = [dim for dim, (old, new) in enumerate(sizes) if old not in ("*", new) and new != UNKNOWN_VALUE]
        tensor = failure.subject if failure.subject.isidentifier() else "tensor"
        marking = f"torch._dynamo.mark_dynamic({tensor}, {dims[0] if len(dims) == 1 else dims})"
        return f"{marking} before the first call, or compile with dynamic=True, or pad to one size"
    if failure.kind != "value":
        return _RECOMPILES.get(failure.kind, "")
    if failure.subject.endswith(".training"):
        return "expected once if you use both train() and eval(); else set the mode before the first call"
    if not re.fullmatch(
        r"-?(\d[\d.e+-]*|inf|nan)", failure.old if failure.new == UNKNOWN_VALUE else failure.new
    ):
        return "each value gets its own graph: keep to a few, or decide outside the compiled function"
    if failure.subject.endswith("['lr']"):
        return "give the optimizer its learning rate as a tensor, lr=torch.tensor(value)"
    if "." in blanked(failure.subject):
        return "hold a number that changes in a tensor (a buffer, on a module) and update that in place"
    return "pass a number that changes as a tensor, torch.tensor(value)"


def describe_failure(failure: GuardFailure) -> str:
    return describe_change(failure.kind, failure.subject, [failure.old, failure.new], failure.guard)
