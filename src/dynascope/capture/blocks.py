"""Opens and closes `prepare_debug` blocks. Blocks on one folder share a session."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dynascope.builder import events
from dynascope.capture.cache_keys import EarlierKeys, read_keys
from dynascope.capture.closing import closing_message, compiled_count
from dynascope.capture.listeners import set_open_blocks
from dynascope.capture.observer import Observer
from dynascope.capture.options import Options
from dynascope.capture.ranks import find_rank
from dynascope.capture.session import Session
from dynascope.recording.folder import claim, home_of
from dynascope.recording.loader import is_idle
from dynascope.text.signals import raise_if_signalled, tolerating
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call


@dataclass(eq=False)
class Block:
    session: Session
    thread: int
    compiled_before: int


_lock = threading.RLock()
_open: list[Block] = []
_sessions: dict[Path, Session] = {}  # By real path, the latest used last.
_inherited: list[Session] = []


def sessions() -> list[Session]:
    return list(_sessions.values())


def is_running(session: Session) -> bool:
    return any(block.session is session for block in _open)


def open_block(
    folder: Path, options: Options, observers: Sequence[type[Observer]], *, outermost: bool = False
) -> Block:
    """An `outermost` block stands for one that the main thread opened before all others."""

    def follow_group(call: Call) -> Iterator[None]:
        yield
        with block.session.attempt("learning the process's rank"):
            _learn_rank(block, folder, observers)

    with _lock:
        try:
            block = reopen(_session_for(folder, options), options, observers)
            if outermost:
                block.thread = threading.main_thread().ident or block.thread
                _set_open([block, *_open[:-1]])
            block.session.around(hooks.START_GROUP, follow_group)
            return block
        except OSError as error:
            raise_if_signalled(error)
            cause = error.strerror or error
            raise OSError(error.errno, f"dynascope cannot write its dump: {cause}", str(folder)) from error


def reopen(session: Session, options: Options, observers: Sequence[type[Observer]]) -> Block:
    """While another block is open on the session, that one's options and observers hold."""
    with _lock:
        running = is_running(session)
        block = Block(session, threading.get_ident(), compiled_count(session.recording))
        _set_open([*_open, block])
        try:
            if not running:
                session.start(options, observers)
        except BaseException:
            _set_open(_open[:-1])
            session.abandon()
            raise
        return block


def close_block(block: Block, *, quiet: bool = False) -> None:
    with _lock:
        if block not in _open:
            return  # Opened by the parent of this forked process.
        session = block.session
        others = [other for other in _open if other is not block]
        if any(other.session is session for other in others):
            _set_open(others)
            session.save()
            return
        try:
            lines = session.finish()
        finally:
            _set_open(others)
    if not quiet:
        message = closing_message(session.recording, session.root, block.compiled_before, lines)
        with tolerating(OSError, ValueError):  # The program may have closed the stream.
            print(session.writer.secrets.mask(message), file=sys.stderr)


def discard_block(block: Block) -> None:
    """Close the only block of a session that is idle, and leave no dump."""
    with _lock:
        session = block.session
        session.abandon()
        session.close_manifest()
        _set_open([other for other in _open if other is not block])
        for path in [path for path, other in _sessions.items() if other is session]:
            del _sessions[path]
        session.claim.give_up()


def _learn_rank(block: Block, folder: Path, observers: Sequence[type[Observer]]) -> None:
    """A dump that is still empty moves to its rank's folder. Running code points at any other."""
    with _lock:
        session, (rank, world_size) = block.session, find_rank()
        recording, options = session.recording, session.options
        if rank is None or rank == recording.rank or block not in _open:
            return
        if not is_idle(recording) or sum(other.session is session for other in _open) > 1:
            session.emit(
                events.ProcessSeen(recording.torch_version, recording.python_version, rank, world_size)
            )
            if not options.covers(rank):
                text = (
                    f"all that rank {rank} compiled after its process group started, as --ranks leaves it out"
                )
                session.emit(events.RanUnseen(text))
                close_block(block, quiet=True)
            return
        before = list(_open)
        discard_block(block)
        if options.covers(rank):
            block.session = reopen(_session_for(folder, options), options, observers).session
            _set_open(before)


def is_open(block: Block) -> bool:
    return block in _open


def _set_open(blocks: list[Block]) -> None:
    _open[:] = blocks
    set_open_blocks([(block.session, block.thread) for block in blocks])


def _session_for(folder: Path, options: Options) -> Session:
    key = folder.resolve()
    for path, other in list(_sessions.items()):
        is_gone = other.writer.was_deleted() if path == key else not os.path.lexists(other.root)
        if is_gone and not is_running(other):
            _sessions.pop(path).claim.release()
    if (session := _sessions.pop(key, None)) is None:
        rank, world_size = find_rank()
        earlier = read_keys(folder / home_of(folder, rank)) if options.use_cache else {}
        ranks = filter(options.covers, range(world_size or 0))
        session = Session(claim(folder, rank, ranks, options.run), rank, world_size)
        session.shared(EarlierKeys).update(earlier)
    _sessions[key] = session
    return session


@atexit.register
def _end_with_the_process() -> None:
    for block in reversed(list(_open)):
        close_block(block)
    for session in sessions():
        session.claim.release()


def _leave_dumps_to_the_parent() -> None:
    global _lock
    _inherited.extend(_sessions.values())  # Collecting them here would release the parent's locks.
    _sessions.clear()
    _lock = threading.RLock()
    _set_open([])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_dumps_to_the_parent)
