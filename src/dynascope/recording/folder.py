"""Decides which part of a dump folder is this process's, and clears out what an earlier run left."""

from __future__ import annotations

import errno
import itertools
import os
import platform
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from dynascope.recording import DumpError, Recording, Writer, load
from dynascope.recording.ledger import LEDGER
from dynascope.recording.loader import PART, VLLM_RANK
from dynascope.text.signals import tolerating

LOCKS = ".dynascope-locks"
_TURN_SECONDS = 120
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)


@dataclass
class Claim:
    """A folder that no other process writes to while this one lives: its breakpoints point there.

    A lock says so while a block is open. Between blocks a note of the owner does, which needs no descriptor.
    """

    root: Path
    lock_path: Path | None = None
    _lock: BaseFileLock | None = None

    def hold(self) -> None:
        if self.lock_path and self._lock is None:
            self.lock_path.parent.mkdir(parents=True, exist_ok=True)
            with tolerating(Timeout):
                self._lock = _take_lock(self.lock_path, 1)  # Another process may be testing it.
            if self._lock is None:
                self.rest()

    def rest(self) -> None:
        if self.lock_path:
            with tolerating(OSError):  # The folder may be gone.
                _owner_path(self.lock_path).write_text(_note(os.getpid(), self.lock_path))
        self._unlock()

    def give_up(self) -> None:
        """Remove the dump, which holds nothing."""
        _clear(self.root)
        if self.lock_path:
            _run_path(self.lock_path).unlink(missing_ok=True)
            if self.lock_path.parent.parent != self.root:
                with tolerating(OSError):
                    self.root.rmdir()
        self.release()

    def release(self) -> None:
        if self.lock_path:
            with tolerating(OSError):
                if _owner_path(self.lock_path).read_text() == _note(os.getpid(), self.lock_path):
                    _owner_path(self.lock_path).unlink()
        self._unlock()

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.release()


def home_of(folder: Path, rank: int | None) -> Path:
    return Path() if rank is None or VLLM_RANK.fullmatch(folder.name) else Path(f"rank_{rank}")


def claim(folder: Path, rank: int | None = None, ranks: Iterable[int] = (), run: str = "") -> Claim:
    """Take `folder`, or `rank_<N>` in it, or `process_<n>` in that if another process of this run has it.

    `ranks` are all that will write here. A process is of this run if it is alive or gave the same `run`.
    """
    (folder / LOCKS).mkdir(parents=True, exist_ok=True)
    home = home_of(folder, rank)
    with turn(folder, "claim"):
        _sweep(folder, home, ranks, run)
        others = (home / f"process_{number}" for number in itertools.count(1))
        # Within one run, a process that has already ended keeps its dump.
        for part in itertools.chain([home], (p for p in others if not os.path.lexists(folder / p))):
            if not (_has_live_owner(_lock_path(folder, part)) or _is_of(run, folder, part)):
                with tolerating(Timeout):
                    lock = _take_lock(_lock_path(folder, part), 0)
                    break
        (folder / part).mkdir(parents=True, exist_ok=True)
        _clear(folder / part)
        if run:
            _run_path(_lock_path(folder, part)).write_text(run)
        return Claim(folder / part, _lock_path(folder, part), lock)


@contextmanager
def claim_whole(folder: Path) -> Iterator[None]:
    """Take `folder` for all the ranks of one run at once, clearing out any earlier run."""
    if folder.is_dir() and any(_is_live(folder, part) for part in _parts(folder, Path(), set())):
        raise DumpError(f"a running process is writing to {folder}: choose another folder")
    taken = claim(folder)
    try:
        yield
    finally:
        taken.release()


@contextmanager
def turn(folder: Path, task: str) -> Iterator[bool]:
    """One process at a time does `task`. Gives False if the file system has no locks. Raises Timeout."""
    lock = _take_lock(folder / LOCKS / task, _TURN_SECONDS)
    try:
        yield lock is not None
    finally:
        if lock:
            lock.release()


def _take_lock(path: Path, seconds: float) -> BaseFileLock | None:
    """None on a file system without locks, which still gets its dump. Raises Timeout."""
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=seconds, poll_interval=0.01)
    except NotImplementedError:
        return None
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return None
        raise
    return lock


def _lock_path(folder: Path, part: Path) -> Path:
    return folder / LOCKS / ".".join(["dump", *part.parts])


def _is_live(folder: Path, part: Path) -> bool:
    try:
        if lock := _take_lock(_lock_path(folder, part), 0):
            lock.release()
    except Timeout:
        return True
    return _has_live_owner(_lock_path(folder, part))


def _owner_path(lock_path: Path) -> Path:
    return lock_path.with_name(f"{lock_path.name}.owner")


def _run_path(lock_path: Path) -> Path:
    return lock_path.with_name(f"{lock_path.name}.run")


def _is_of(run: str, folder: Path, part: Path) -> bool:
    with tolerating(OSError, ValueError):
        return bool(run) and _run_path(_lock_path(folder, part)).read_text() == run
    return False


def written_by(run: str, folder: Path) -> bool:
    """Whether a process of that run has a dump in `folder`."""
    return folder.is_dir() and any(_is_of(run, folder, part) for part in _parts(folder, Path(), set()))


def _identity(process: int) -> str:
    """Tells a process from a later one with its number, and from one on another machine."""
    import psutil

    with tolerating(psutil.Error):
        found = psutil.Process(process)
        if found.status() != psutil.STATUS_ZOMBIE:
            return f"{process} {found.create_time() - psutil.boot_time():.1f} {platform.node()}"
    return ""


def _has_live_owner(lock_path: Path) -> bool:
    """The note names a path too, so that it does not go with a copy of the dump."""
    with tolerating(OSError, ValueError, OverflowError):
        owner = _owner_path(lock_path).read_text()
        return owner == _note(int(owner.partition(" ")[0]), lock_path)
    return False


def _note(process: int, lock_path: Path) -> str:
    return f"{_identity(process)} {zlib.crc32(os.fsencode(lock_path.resolve())):08x}"


def in_use(root: Path) -> bool:
    """Whether a live process has this dump, and may write its manifest again."""
    folder = root.resolve()
    while not (folder / LOCKS).is_dir() and PART.fullmatch(folder.name):
        folder = folder.parent
    return (folder / LOCKS).is_dir() and _is_live(folder, root.resolve().relative_to(folder))


def _sweep(folder: Path, home: Path, ranks: Iterable[int], run: str) -> None:
    """Remove the parts of an earlier run that this run will not replace."""
    ours = {f"rank_{rank}" for rank in ranks} - {home.name}
    _remove(folder, _parts(folder, Path(), ours), run)


def clear_earlier(folder: Path, rank: int | None, run: str) -> None:
    """Remove an earlier run's dump of that rank, or of all ranks, since this run may never claim it."""
    home = home_of(folder, rank)
    if (folder / LOCKS).is_dir() and (folder / home).is_dir():
        with turn(folder, "claim"):
            _remove(folder, [part for part in _parts(folder, home, set()) if part.parts], run)


def _remove(folder: Path, stale: list[Path], run: str) -> None:
    if any(_is_live(folder, part) or _is_of(run, folder, part) for part in stale):
        return  # Not an earlier run, then.
    for part in reversed(stale):
        _clear(folder / part)
        if part.parts:
            with tolerating(OSError):
                (folder / part).rmdir()


def _parts(folder: Path, part: Path, excluded: set[str]) -> list[Path]:
    found = [part] if (folder / part / LEDGER).exists() or _lock_path(folder, part).exists() else []
    for name in sorted(set(os.listdir(folder / part)) - excluded):
        child = folder / part / name
        if PART.fullmatch(name) and child.is_dir() and not child.is_symlink():
            found += _parts(folder, part / name, set())
    return found


def _clear(root: Path) -> None:
    earlier = Recording()
    if not (root / LEDGER).exists():
        with tolerating(DumpError):
            earlier = load(root, details=False).recording
    Writer(root, earlier).clear()
