"""Leads from code that was mapped onto a dumped file back to the code that Dynamo made.

Mapped code holds copies for a debugger to print. They do not change what it does, and would swamp its text.
"""

from __future__ import annotations

import weakref
from types import CodeType

_originals: dict[int, CodeType] = {}  # By id, since code objects compare by content.


def remember(mapped: CodeType, original: CodeType) -> None:
    _originals[id(mapped)] = original
    weakref.finalize(mapped, _originals.pop, id(mapped))


def unmapped(code: CodeType) -> CodeType:
    return _originals.get(id(code), code)
