"""What to do about a recompile."""

from __future__ import annotations

import re

from dynascope.recording.model import UNKNOWN_VALUE, GuardFailure
from dynascope.text.changes import describe_change
from dynascope.text.literals import blanked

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
