"""Remembers which files of a folder dynascope wrote, and what it wrote in them."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from dynascope.recording.codec import is_inside

LEDGER = ".dynascope-files"
_ANY_CONTENT = ""


class Ledger:
    """A line goes in before each write, so that even a killed job's files are known to be ours."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._checksums: dict[str, set[str]] = {}
        self._read()

    @property
    def paths(self) -> list[str]:
        return list(self._checksums)

    def lists(self, path: str) -> bool:
        if path not in self._checksums:
            self._read()  # `dynascope report` may have run beside this job.
        return path in self._checksums

    def was_edited(self, path: str) -> bool:
        """Whether a listed file now holds something that dynascope never put there."""
        target = self._root / path
        if path not in self._checksums or _ANY_CONTENT in self._checksums[path] or not target.is_file():
            return False
        checksum = _checksum(target.read_bytes())
        if checksum not in self._checksums[path]:
            self._read()
        return checksum not in self._checksums[path]

    def enter(self, path: str, data: bytes | None) -> None:
        """Without `data`, any content of that file counts as ours."""
        self._append([(path, _ANY_CONTENT if data is None else _checksum(data))])

    def adopt(self, paths: Iterable[str]) -> None:
        """Take files for ours as they are now."""
        present = (path for path in paths if is_inside(path) and (self._root / path).is_file())
        self._append([(path, _checksum((self._root / path).read_bytes())) for path in present])

    def exists(self) -> bool:
        return os.path.lexists(self._root / LEDGER)

    def delete(self) -> None:
        (self._root / LEDGER).unlink(missing_ok=True)
        self._checksums.clear()

    def _append(self, entries: list[tuple[str, str]]) -> None:
        new = [
            (path, checksum) for path, checksum in entries if checksum not in self._checksums.get(path, ())
        ]
        if new:
            with open(self._root / LEDGER, "a", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{path}\t{checksum}\n" for path, checksum in new)
        for path, checksum in new:
            self._checksums.setdefault(path, set()).add(checksum)

    def _read(self) -> None:
        try:
            lines = (self._root / LEDGER).read_text("utf-8", "replace").split("\n")
        except FileNotFoundError:
            return
        for line in lines:
            path, _, checksum = line.partition("\t")
            if is_inside(path):
                self._checksums.setdefault(path, set()).add(checksum)


def _checksum(data: bytes) -> str:
    return f"{len(data)}:{zlib.crc32(data):08x}"
