"""Says why Dynamo skipped a frame."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from types import CodeType
from typing import Any

import torch

from dynascope.capture.callers import is_machinery
from dynascope.capture.sources import is_library
from dynascope.text.names import RESUME_PREFIX

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def skip_reason(
    code: CodeType, scope: Mapping[str, Any], said: str, error: BaseException | None
) -> tuple[str, str]:
    """The kind of a skip and its reason; empty for one that is no news, as of torch's own helpers.

    `scope` holds the locals of the function that decided on it, and `said` is its reason if it gave one.
    """
    if is_machinery(code.co_filename) and code.co_name != "inner":
        return "", ""
    installed = is_library(code.co_filename) or code.co_filename.startswith(("<string>", "<eval_with_key>"))
    resumes = code.co_name.startswith(RESUME_PREFIX)
    if isinstance(error, torch._dynamo.exc.SkipFrame):
        if "loop" in str(error).partition("\n")[0]:
            return "graph_break", "it has a graph break inside a loop"
        if re.search("no content in function call|No ops traced", str(error)):
            return ("", "") if resumes else ("no_operators", "it has no tensor operations to compile")
        return "other", str(error).partition("\n")[0]
    if scope.get("has_started_execution") or code in torch._dynamo.convert_frame.output_codes:
        return "", ""
    if scope.get("is_skipfile"):
        return (
            ("", "") if installed else ("skipped_file", "its file is on Dynamo's list of code not to trace")
        )
    if "is_skipfile" in scope:
        if torch._dynamo.config.disable:
            return "disabled", "Dynamo is turned off (TORCH_COMPILE_DISABLE or torch._dynamo.config.disable)"
        if "dispatch mode" in said or not (said or code.co_name == "__new__"):
            return "dispatch_mode", "a TorchDispatchMode was active, such as FlopCounterMode"
        return "", ""
    if code.co_flags & _GENERATOR:
        return ("", "") if installed else ("generator", "a generator is compiled only as part of its caller")
    if "prev_frame" in scope:
        return "disabled", "it is under torch.compiler.disable(recursive=False)"
    if resumes or installed or code.co_name in ("__setattr__", "<module>"):
        return "", ""
    if said and "no tensor" not in said:
        return "other", said
    return "no_tensors", "it is given no tensor and does not use torch"
