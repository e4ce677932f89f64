"""Every fix that can be given for a break or an error. A test follows each one to the letter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_CONFIG = "torch._dynamo.config."
SCALARS, SHAPES = "capture_scalar_outputs", "capture_dynamic_output_shape_ops"

FIXES = {
    "select": (
        "if both sides give tensors of one shape, choose with `torch.where(condition, a, b)`. Both then run, "
        "so a NaN in the side not chosen can reach the gradients, and side effects happen for both"
    ),
    "branch_outside": "decide this in plain Python, outside the compiled function, and compile each side",
    "assert_async": (
        'write the check as `torch._assert_async(condition, "message")`, on a tensor that is true when all '
        "is well. It then raises RuntimeError, and on a GPU a failure ends the process's use of the device"
    ),
    "drop_shortcut": (
        "if the test only skips work when nothing is selected, delete it: most operators take empty "
        "tensors. Parameters that were skipped then get a gradient of zeros, not None"
    ),
    "mask": (
        "keep the size fixed: in place of selecting elements, mask them with `torch.where(mask, x, 0)` and "
        "count them with `mask.sum()`; choose between results with `torch.where` too"
    ),
    "loop_outside": "keep the loop and its test in plain Python, and compile only its body",
    "read_outside": (
        "return the tensor from the compiled function, and test, read or print it in the caller"
    ),
    "count_classes": "pass `num_classes` to `one_hot`",
    "skip_validation": (
        "pass `validate_args=False` to the distribution. Values outside its support then raise no error"
    ),
    "effect_outside": "return the value from that function, and store it in its caller",
    "keep_tensor": "keep the values in a tensor, and compute with that",
    "state_condition": (
        "if `{}` has the same answer for every input, state that answer with `torch._check(...)` before "
        "this line. The program then raises on any input for which it is wrong"
    ),
    "capture_scalars": "",
    "capture_shapes": "",
    "defer_print": (
        "It then prints after the graph has run, so a tensor that is later changed in place shows its new "
        "value"
    ),
    "silence": "put it under `if not torch.compiler.is_compiling():`. Compiled calls then leave it out",
    "call_outside": "make this call outside the compiled function, passing in or returning what it needs",
    "custom_op": (
        "call it outside the compiled function and pass the result in. If it computes on tensors, make it a"
        " `torch.library.custom_op` with `register_fake`, and `register_autograd` if it needs gradients"
    ),
    "backward_outside": (
        "call `.backward()` outside the compiled function: the backward graph is still compiled"
    ),
    "remove_break": "remove the call, if it is no longer needed",
    "remove_disable": "remove `torch.compiler.disable` from it, if it is no longer needed",
    "register_fake": (
        "give {} a fake kernel with `register_fake`, which returns empty tensors with the real results' "
        "sizes, strides and dtypes"
    ),
    "register_autograd": "give {} its gradient with `register_autograd`",
    "match_fake": (
        "make the fake kernel return the sizes, strides and dtypes that {} really does; "
        "`torch.library.opcheck` compares them"
    ),
    "unmark": (
        "the code works for one size only. Write the constant in terms of the tensor's shape, or do not "
        "mark that dimension as dynamic"
    ),
    "out_of_place": (
        "a later line changes this operator's result or input in place: write that line without the in-"
        "place operator, as in `y = y + 1`"
    ),
}

_LINES = {
    "capture_scalars": f"{_CONFIG}{SCALARS} = True",
    "capture_shapes": f"{_CONFIG}{SHAPES} = True",
    "defer_print": f"{_CONFIG}reorderable_logging_functions.add(print)",
}


class Fix(NamedTuple):
    id: str = ""
    text: str = ""
    settings: Sequence[str] = ()  # Lines to paste, if they are the whole fix.


def fix(id: str, subject: str = "", *, also: str = "") -> Fix:
    """`also` names another fix, a setting without which this one leaves the problem."""
    if id in _LINES:
        return Fix(
            id,
            f"before compiling, run `{_LINES[id]}`" + (f". {FIXES[id]}" if FIXES[id] else ""),
            [_LINES[id]],
        )
    more = f". Also run `{_LINES[also]}` before compiling" if also else ""
    return Fix(id, FIXES[id].replace("{}", subject) + more)
