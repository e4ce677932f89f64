"""Which `prepare_debug` blocks are open in this process, and which of them a thread's work goes to."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dynascope.capture.closing import closing_message, compiled_count
from dynascope.capture.options import Options
from dynascope.capture.ranks import find_rank
from dynascope.recording.folder import claim

if TYPE_CHECKING:
    from dynascope.capture.session import Session


@dataclass(eq=False)
class Block:
    session: Session
    thread: int
    compiled_before: int


_lock = threading.RLock()
_open: tuple[Block, ...] = ()
_sessions: dict[Path, Session] = {}  # By real path, the latest used last.
_inherited: list[Session] = []
_aside: list[int] = []  # Threads that are compiling something of dynascope's own.


def listeners() -> list[Session]:
    """The sessions of the calling thread's blocks, innermost last; of all blocks if it has opened none."""
    blocks, thread = _open, threading.get_ident()
    if thread in _aside:
        return []
    return [block.session for block in blocks if block.thread == thread] or [b.session for b in blocks]


@contextmanager
def unrecorded() -> Iterator[None]:
    """What this thread compiles inside goes to no dump."""
    _aside.append(threading.get_ident())
    try:
        yield
    finally:
        _aside.remove(threading.get_ident())


def sessions() -> list[Session]:
    return list(_sessions.values())


def open_block(folder: Path, options: Options) -> Block:
    global _open
    with _lock:
        key = folder.resolve()
        session = _sessions.get(key)
        running = any(block.session is session for block in _open)
        try:
            if session is None or (not running and session.writer.was_deleted()):
                session = _new_session(folder, session)
            _sessions.pop(key, None)
            _sessions[key] = session
            block = Block(session, threading.get_ident(), compiled_count(session.recording))
            _open = (*_open, block)
            try:
                if not running:
                    session.start(options)
            except BaseException:
                _open = _open[:-1]
                session.undo.close()
                session.observers = []
                raise
        except OSError as error:
            cause = error.strerror or error
            raise OSError(error.errno, f"dynascope cannot write its dump: {cause}", str(folder)) from error
        return block


def close_block(block: Block, *, quiet: bool = False) -> None:
    global _open
    with _lock:
        if block not in _open:
            return  # Opened by the parent of this forked process.
        session = block.session
        others = tuple(other for other in _open if other is not block)
        if any(other.session is session for other in others):
            _open = others
            session.save(urgent=True)
            return
        try:
            lines = session.finish()
        finally:
            _open = others
    if quiet:
        return
    with suppress(OSError, ValueError):  # The program may have closed the stream.
        print(closing_message(session, block.compiled_before, lines), file=sys.stderr)


def _new_session(folder: Path, deleted: Session | None) -> Session:
    from dynascope.capture.session import Session

    if deleted and deleted.claim.lock:
        deleted.claim.lock.release()
    rank, world_size = find_rank()
    return Session(claim(folder, rank, world_size), rank, world_size)


@atexit.register
def _close_forgotten_blocks() -> None:
    for block in reversed(_open):
        close_block(block)


def _leave_dumps_to_the_parent() -> None:
    global _lock, _open
    _inherited.extend(_sessions.values())  # Collecting them here would release the parent's locks.
    _sessions.clear()
    _lock, _open = threading.RLock(), ()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_dumps_to_the_parent)
