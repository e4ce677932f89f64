"""Remembers which files of a folder dynascope wrote, and what it wrote in them."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from dynascope.recording.codec import is_inside

LEDGER = ".dynascope-files"
_ANY_CONTENT = ""
_FINAL = "="  # Before a checksum that cancels the earlier ones.


class Ledger:
    """A line goes in before each write, so that even a killed job's files are known to be ours."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / LEDGER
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
        if path not in self._checksums or _ANY_CONTENT in self._checksums[path]:
            return False
        if not (target := self._root / path).is_file():
            return False
        checksum = _checksum(target.read_bytes())
        if checksum not in self._checksums[path]:
            self._read()
        return checksum not in self._checksums[path]

    def enter(self, path: str, data: bytes | None) -> None:
        """Without `data`, any content of that file counts as ours."""
        self._append([(path, _ANY_CONTENT if data is None else _checksum(data))])

    def seal(self, path: str) -> None:
        """A file that has been growing is finished, so any further change is someone's edit."""
        self._write([(path, _FINAL + _checksum((self._root / path).read_bytes()))])

    def adopt(self, paths: Iterable[str]) -> None:
        """Take files for ours as they are now."""
        present = (path for path in paths if is_inside(path) and (self._root / path).is_file())
        self._append([(path, _checksum((self._root / path).read_bytes())) for path in present])

    def exists(self) -> bool:
        return os.path.lexists(self._path)

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
        self._checksums.clear()

    def _append(self, entries: list[tuple[str, str]]) -> None:
        self._write([entry for entry in entries if entry[1] not in self._checksums.get(entry[0], ())])

    def _write(self, entries: list[tuple[str, str]]) -> None:
        if entries:
            with open(self._path, "ab", buffering=0) as file:
                file.write("".join(f"{path}\t{checksum}\n" for path, checksum in entries).encode())
        for path, checksum in entries:
            self._remember(path, checksum)

    def _remember(self, path: str, checksum: str) -> None:
        if checksum.startswith(_FINAL):
            self._checksums[path] = set()
        self._checksums.setdefault(path, set()).add(checksum.removeprefix(_FINAL))

    def _read(self) -> None:
        try:
            lines = self._path.read_text("utf-8", "replace").split("\n")
        except FileNotFoundError:
            return
        for line in lines:
            path, _, checksum = line.partition("\t")
            if is_inside(path):
                self._remember(path, checksum)


def _checksum(data: bytes) -> str:
    return f"{len(data)}:{zlib.crc32(data):08x}"
