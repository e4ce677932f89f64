"""Which blocks are open in this process, and which of their sessions a thread's work goes to."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_open: tuple[tuple[Any, int], ...] = ()  # Each block's session and thread, the innermost last.
_aside: list[int] = []  # Threads that are compiling something of dynascope's own.


def listeners() -> list[Any]:
    """The sessions of the calling thread's blocks, innermost last; of all blocks if it has opened none."""
    blocks, thread = _open, threading.get_ident()
    if thread in _aside:
        return []
    if own := [session for session, opener in blocks if opener == thread]:
        return own
    # Autograd's own thread compiles a backward graph under the id of its forward's compilation.
    knowing = [session for session, _ in blocks if blocks[1:] and session.current_compilation()]
    return knowing or [session for session, _ in blocks]


def set_open_blocks(blocks: list[tuple[Any, int]]) -> None:
    global _open
    _open = tuple(blocks)


@contextmanager
def unrecorded() -> Iterator[None]:
    """What this thread compiles inside goes to no dump."""
    _aside.append(threading.get_ident())
    try:
        yield
    finally:
        _aside.remove(threading.get_ident())
