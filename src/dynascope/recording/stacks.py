"""Which lines of a stack are torch's own, on whichever machine it ran."""

from __future__ import annotations

import re
import sys
from functools import lru_cache

from dynascope.recording.model import Location

_INSTALLED_TORCH = re.compile(r"(?:-packages|link-tree|#xar|/pytorch)[/\\]torch[/\\]")


@lru_cache(maxsize=4096)
def is_torchs(file: str) -> bool:
    folders = getattr(sys.modules.get("torch"), "__path__", ())  # A build from source can be anywhere.
    return bool(_INSTALLED_TORCH.search(file)) or any(
        file.startswith((f"{folder}/", f"{folder}\\")) for folder in folders
    )


def outside_torch(stack: list[Location]) -> Location | None:
    """The innermost line that is not torch's own, or else the innermost."""
    return next(
        (place for place in reversed(stack) if not is_torchs(place.file)), stack[-1] if stack else None
    )
