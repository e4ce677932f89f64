"""What programs import from depyf's module of this name."""

from __future__ import annotations

from typing import Any

from dynascope.live.capturing import debug, prepare_debug

__all__ = ["debug", "patched_load_by_key_path", "prepare_debug"]


def patched_load_by_key_path(*args: Any, **kwargs: Any) -> Any:
    """torch's own function, which dynascope does not replace. vLLM checks that it takes any keyword."""
    from torch._inductor.codecache import PyCodeCache

    return PyCodeCache.load_by_key_path(*args, **kwargs)
