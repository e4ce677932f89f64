"""Reading .pyc files, and finding them in folders along with the names that their sources should get."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from stat import S_ISREG

from dynascope import _core

# As in m.cpython-313.opt-1.pyc, or pytest's m.cpython-313-pytest-8.3.4.pyc.
_CACHE_TAG = re.compile(r"\.(?:cpython-|pypy)(\d+)t?(-pytest-[\w.+]+?)?(\.opt-\w+)?$")
_LONGEST_READ = _core.LARGEST_INPUT + 64  # enough for the core to see that a file is too large
BINARY = getattr(os, "O_BINARY", 0)


def read_pyc(path: str, size: int | None = None) -> _core.Code:
    """`size` is what the file is expected to hold. Raises OSError or FormatError."""
    # Threads hand over the GIL at every system call, and `open` makes twice as many.
    descriptor = os.open(path, os.O_RDONLY | BINARY)
    try:
        if size is None:
            size = os.fstat(descriptor).st_size
        data = os.read(descriptor, min(size + 1, _LONGEST_READ))
        if len(data) != size:  # a pipe, or a file that has changed
            with open(descriptor, "rb", closefd=False) as file:
                data += file.read(_LONGEST_READ - len(data))
    finally:
        os.close(descriptor)
    return _core.read_pyc(data)


class Input:
    __slots__ = ("claim", "names", "output", "path", "size")

    def __init__(self, path: str, name: str, size: int, output_prefix: str = "") -> None:
        self.path = path
        self.size = size
        self.output: str | None = None  # relative to the output folder; None if others have taken its names
        # The module's own name, then the one that keeps the tag, for where versions lie side by side.
        stem = name[:-4] if name.endswith(".pyc") and name[0] != "." else os.path.splitext(name)[0]
        self.names: tuple[str, ...] = (f"{output_prefix}{stem}.py",)
        # Sorts first the file with the best claim to the module's name: the plainest, then the newest.
        self.claim = (False, False, 0)
        if tag := _CACHE_TAG.search(stem):
            version, pytest, optimised = tag.groups()
            self.names = (f"{output_prefix}{stem[: tag.start()]}.py", *self.names)
            self.claim = (True, bool(pytest or optimised), -int(version))


def find_inputs(paths: Sequence[str], report: Callable[[str, str], None]) -> list[Input]:
    """The files among `paths` and the .pyc files under the folders, each once. Tells `report` of problems."""
    inputs: list[Input] = []
    for path in paths:
        known = len(inputs)
        try:
            if os.path.isdir(path):
                inputs += _walk(path, report)
            else:
                inputs.append(Input(path, os.path.basename(path), os.path.getsize(path)))
        except OSError as error:
            report(path, error.strerror or str(error))
            continue
        if len(inputs) == known:
            report(path, "the folder holds no .pyc files")
    if len(paths) > 1:
        inputs = _distinct(inputs)
    taken = set()
    for item in sorted(inputs, key=attrgetter("claim")):
        for name in item.names:
            if name not in taken:
                item.output = name
                taken.add(name)
                break
    return inputs


def _distinct(inputs: list[Input]) -> list[Input]:
    first: dict[str, Input] = {}
    for item in inputs:
        first.setdefault(os.path.abspath(item.path), item)
    return list(first.values())


def _walk(root: str, report: Callable[[str, str], None]) -> Iterator[Input]:
    pending = [(root, "")]
    while pending:
        folder, output_prefix = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=attrgetter("name"))
        except OSError as error:
            report(folder, error.strerror or str(error))
            continue
        subfolders = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):  # A link could lead round in a circle.
                level = "" if entry.name == "__pycache__" else entry.name + os.sep
                subfolders.append((entry.path, output_prefix + level))
            elif not entry.name.endswith(".pyc"):
                continue
            elif (size := _size_if_regular(entry.path)) is not None:
                yield Input(entry.path, entry.name, size, output_prefix)
            else:
                report(entry.path, "not a regular file")
        pending += reversed(subfolders)


def _size_if_regular(path: str) -> int | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size if S_ISREG(status.st_mode) else None
