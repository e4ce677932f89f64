"""Writes a dump's files and manifest, touching nothing that dynascope did not write."""

from __future__ import annotations

import itertools
import json
import os
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from dynascope.recording.codec import encode, is_inside
from dynascope.recording.ledger import LEDGER, Ledger
from dynascope.recording.model import File, Location, Recording

MANIFEST = "manifest.json"
SPARE_MANIFEST = "dynascope.manifest.json"  # Where ours goes if the user has a manifest.json.
PAGE = "index.html"
SIGNATURE = '{"format": "dynascope"'
EDITED = "edited"  # The folder that takes a file of ours once someone has changed it.
# These, like the manifest, vary with timing. Their checksums would make the ledger differ between runs.
_DERIVED = ("details", "explorer")


class Writer:
    """The only way that files get into a dump. One process writes to a folder at a time."""

    def __init__(self, root: Path, recording: Recording, *, draft: str = "draft") -> None:
        """A writer that may run beside a live job needs a `draft` name of its own."""
        self.root = root
        self._draft = root / f"{LEDGER}.{draft}"
        self.recording = recording
        self._ledger = Ledger(root)
        if not self._ledger.exists():  # As after `cp dump/*`. The manifest still lists the files.
            self._ledger.adopt([*(file.path for file in recording.files), *self._manifests()])
        self._files = {file.path: file for file in recording.files}
        self._bulk: dict[tuple[int, str], tuple[object, list[Any], int, str]] = {}

    def clear(self) -> None:
        """Remove what an earlier run wrote here."""
        for path in sorted(self._ledger.paths, reverse=True):
            target = self.root / path
            is_inside_root = not target.is_symlink() and target.resolve().is_relative_to(self.root.resolve())
            if not is_inside_root or not self._is_ours(path):
                continue
            self._keep_if_edited(path)
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                target.unlink()
            for folder in list(PurePosixPath(path).parents)[:-1]:
                with suppress(OSError):
                    (self.root / folder).rmdir()
        self._ledger.delete()

    def was_deleted(self) -> bool:
        """Whether someone has removed the dump, or its visible files, since it was last saved."""
        return not (self._ledger.exists() and self._manifests())

    def place(self, name: str) -> str:
        """The path that `write(name, ...)` will use: `name`, unless someone else's file is there."""
        if not is_inside(name):
            raise ValueError(f"{name!r} is not a path inside the dump")
        path, attempt = PurePosixPath(name), 0
        while not self._is_free(str(path)):
            attempt += 1
            path = PurePosixPath(name)
            if len(path.parts) > 1 and not self._is_plain_folder(path.parts[0]):
                path = PurePosixPath(f"{path.parts[0]}.{attempt}", *path.parts[1:])
            else:
                path = path.with_name(f"{path.stem}.{attempt}{path.suffix}")
        return str(path)

    def write(
        self,
        name: str,
        content: str | bytes,
        kind: str,
        *,
        compilation: str = "",
        graph: str = "",
        steppable: bool = False,
    ) -> File:
        """Write or replace one file and list it in the recording. The result's `path` says where."""
        path = self.place(name)
        self._put(path, content, is_derived=kind in _DERIVED)
        if path not in self._files:
            self._files[path] = File(path, kind)
            self.recording.files.append(self._files[path])
        file = self._files[path]
        file.kind, file.compilation, file.graph, file.steppable = kind, compilation, graph, steppable
        return file

    def remove(self, file: File) -> None:
        self.recording.files.remove(self._files.pop(file.path))
        (self.root / file.path).unlink(missing_ok=True)

    def save(self) -> None:
        """Write the manifest. A bulk list is written again only if it was replaced or changed length."""

        def store_bulk(record: object, field: str, items: list[Any]) -> str:
            _, saved, length, path = self._bulk.get((id(record), field), (None, None, 0, ""))
            if saved is not items or length != len(items):
                name = path or f"details/{len(self._bulk)}.{field}.json"
                path = self.write(name, _bulk_text(items), "details").path
                self._bulk[id(record), field] = (record, items, len(items), path)
            return path

        data = {"format_version": self.recording.format_version, **encode(self.recording, store_bulk)}
        data["complete"] = self.recording.complete
        entries = (f"{json.dumps(k)}: {_lines(v)}" for k, v in data.items())
        name = MANIFEST if self._is_free(MANIFEST) else SPARE_MANIFEST
        self._put(self.place(name), ",\n".join([SIGNATURE, *entries]) + "\n}\n", is_derived=True)

    def _manifests(self) -> list[str]:
        return [name for name in (MANIFEST, SPARE_MANIFEST) if is_manifest(self.root / name)]

    def _is_ours(self, path: str) -> bool:
        """A name that other programs use too may have gone to one of them since, as after `rm dump/*`."""
        if not self._ledger.lists(path):
            return False
        if path not in (MANIFEST, PAGE) or not (self.root / path).is_file():
            return True
        with open(self.root / path, "rb") as file:
            opening = file.read(1024)
        return not opening.strip() or b'"dynascope"' in opening

    def _keep_if_edited(self, path: str) -> None:
        """The name stays the dump's, so that breakpoints survive a rerun, and the edit is not lost."""
        if not self._ledger.was_edited(path):
            return
        folders = itertools.chain([EDITED], (f"{EDITED}.{number}" for number in itertools.count(1)))
        name = path.replace("/", ".")
        free = (f for f in folders if self._is_plain_folder(f) and not os.path.lexists(self.root / f / name))
        kept = self.root / next(free) / name
        kept.parent.mkdir(exist_ok=True)
        os.rename(self.root / path, kept)
        with suppress(OSError, ValueError):  # The program may have closed the stream.
            print(f"dynascope: your changes to {path!r} are kept in {str(kept)!r}", file=sys.stderr)

    def _is_plain_folder(self, name: str) -> bool:
        folder = self.root / name
        return not os.path.lexists(folder) or (folder.is_dir() and not folder.is_symlink())

    def _is_free(self, path: str) -> bool:
        folder, slash, _ = path.partition("/")
        if slash and not self._is_plain_folder(folder):
            return False
        target = self.root / path
        return not os.path.lexists(target) or (self._is_ours(path) and not target.is_dir())

    def _put(self, path: str, content: str | bytes, *, is_derived: bool) -> None:
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        self._keep_if_edited(path)
        self._ledger.enter(path, None if is_derived else data)
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        # Renaming into place means that a kill or a full disk never leaves half a file.
        draft = self._draft
        try:
            draft.unlink(missing_ok=True)
            draft.write_bytes(data)
            os.replace(draft, target)
        except OSError:
            with suppress(OSError):
                draft.unlink()
            raise


def is_manifest(path: Path) -> bool:
    """Whether dynascope wrote the file at `path` as a manifest."""
    try:
        with open(path, "rb") as file:
            return file.read(len(SIGNATURE)) == SIGNATURE.encode()
    except OSError:
        return False


def _bulk_text(items: list[Any]) -> str:
    locations: dict[Location, int] = {}
    data = encode(items, locations=locations)
    return f'{{"locations": {_lines(encode(list(locations)))},\n"items": {_lines(data)}}}\n'


def _lines(value: Any) -> str:
    """JSON with a list's items on lines of their own, which keeps it quick to write and fit to grep."""
    if isinstance(value, list) and value:
        return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n]"
    return json.dumps(value)
