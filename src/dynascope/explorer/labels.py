"""How tensors are described, on the page and in the outline alike."""

from __future__ import annotations

from dynascope.recording.model import TensorInfo


def describe_tensor(tensor: TensorInfo) -> str:
    return f"{tensor.dtype}[{', '.join(tensor.shape)}]"
