"""Backends for `torch.compile(backend=...)` whose graphs take breakpoints.

They are torch's own backends of the same names, which capture makes steppable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

__all__ = ["aot_eager", "eager"]


def eager(gm: Any, example_inputs: Sequence[Any], **kwargs: Any) -> Callable[..., Any]:
    """Run the captured graph as it is."""
    return _compile_with("eager", gm, example_inputs, kwargs)


def aot_eager(gm: Any, example_inputs: Sequence[Any], **kwargs: Any) -> Callable[..., Any]:
    """Split the captured graph into a forward and a backward graph, and run those as they are."""
    return _compile_with("aot_eager", gm, example_inputs, kwargs)


def _compile_with(name: str, gm: Any, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Callable[..., Any]:
    from dynascope.capture.fx.graphs import torch_backend

    compiled: Callable[..., Any] = torch_backend(name)(gm, inputs, **kwargs)
    return compiled
