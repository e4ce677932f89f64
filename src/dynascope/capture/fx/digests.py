"""Digests of what a graph's text names but does not show, by which `diff` tells two programs apart."""

from __future__ import annotations

import ctypes
import hashlib
import re
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS

from dynascope.capture.guards import static
from dynascope.capture.guards.values import describe
from dynascope.decompiler import DecompilationError, source_maps
from dynascope.text.signals import tolerating
from dynascope.text.syntax import nested_codes
from dynascope.torch_internals import dispatch

_DYNAMOS = re.compile(r"^__|_\d{7,}_c\d")
_LOADS_GLOBAL = re.compile(r"LOAD_GLOBAL \d+ \((\w+)\)")
_DEPTH = 2


def digest(gm: Any, node: Any) -> str:
    """Empty if the node's text says it all."""
    if node.op in ("get_attr", "call_module"):
        held = gm
        for name in node.target.split("."):
            held = getattr(held, name, None)
        content = _of_tensor(held) if static.is_a(held, torch.Tensor) else _of_module(held)
    else:
        operator = OPDEFS.get(node.target._schema.name) if dispatch.is_operator(node.target) else None
        content = _of_function(operator._init_fn if operator else node.target)
    return _hashed(content)


def describe_globals(code: types.CodeType, scope: Mapping[str, object]) -> dict[str, str]:
    """What each of the user's globals that the code loads stands for."""
    known = {name for name in code.co_names if name in scope and not _DYNAMOS.search(name)}
    listing = []
    with tolerating(DecompilationError):  # Unlike `dis`, this runs no constant's `__repr__`.
        listing = source_maps.listing(code) if known else []
    loads = (match[1] for _, text in listing if (match := _LOADS_GLOBAL.fullmatch(text)))
    return {name: _fingerprint(scope[name], _DEPTH) for name in loads if name in known}


def _fingerprint(value: Any, depth: int) -> str:
    """Not a container's items, which are data that the program changes."""
    if static.is_exactly(value, list, dict, set):
        return f"a {type(value).__name__}"
    for _ in range(_DEPTH):
        value = inner if (inner := static.optional(value, "__wrapped__")) is not None else value
    content = _of_module(value) or _of_function(value, depth - 1) if depth else b""
    return describe(value) + (f", with digest {_hashed(content)}" if content else "")


def _hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16] if content else ""


def _of_tensor(tensor: Any) -> bytes:
    """Parameters and an optimizer's state are data, like any input."""
    with dispatch.unobserved():
        is_data = type(tensor) is not torch.Tensor or hasattr(tensor, "_dynamo_static_input_type")
        if is_data or not dispatch.is_plain(tensor) or not tensor.numel():
            return b""
        values = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
        return ctypes.string_at(values.data_ptr(), values.nbytes)


def _of_module(module: Any) -> bytes:
    if not static.is_a(module, torch.nn.Module) or static.is_a(module, torch.fx.GraphModule):
        return b""  # A subgraph's nodes are listed.
    settings = {name: value for name, value in static.instance_dict(module).items() if static.is_plain(value)}
    return describe((type(module), settings)).encode()


def _of_function(function: Any, depth: int = _DEPTH) -> bytes:
    """Without its name, lines and the names of its variables."""
    if not static.is_exactly(function, types.FunctionType) or static.is_from(function, "torch"):
        return b""
    parts = [describe(function.__defaults__), describe(function.__kwdefaults__)]
    for code in nested_codes(function.__code__):
        constants = (each for each in code.co_consts if not isinstance(each, types.CodeType))
        parts += [code.co_code.hex(), *code.co_names, *map(describe, constants)]
        scope = function.__globals__
        parts += [_fingerprint(scope[name], depth) for name in code.co_names if name in scope]
    for cell in function.__closure__ or ():
        with tolerating(ValueError):  # It is empty.
            parts.append(_fingerprint(cell.cell_contents, depth))
    return "\n".join(parts).encode(errors="backslashreplace")
