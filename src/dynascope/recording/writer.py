"""Writes a dump's files and manifest, touching nothing that dynascope did not write."""

from __future__ import annotations

import itertools
import os
import sys
from pathlib import Path, PurePosixPath

from dynascope.recording.codec import is_inside
from dynascope.recording.ledger import LEDGER, Ledger
from dynascope.recording.manifest import SIGNATURE, Details, manifest_text
from dynascope.recording.model import File, Recording
from dynascope.text.secrets import Secrets
from dynascope.text.signals import raise_if_signalled, tolerating

MANIFEST = "manifest.json"
SPARE_MANIFEST = "dynascope.manifest.json"  # Where ours goes if the user has a manifest.json.
PAGE = "index.html"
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
        self.secrets = Secrets()
        self.details = Details(lambda name, text: self.write(name, text, "details").path)
        self.bytes_written = 0

    def clear(self) -> None:
        """Remove what an earlier run wrote here."""
        for path in sorted(self._ledger.paths, reverse=True):
            target = self.root / path
            is_inside_root = not target.is_symlink() and target.resolve().is_relative_to(self.root.resolve())
            if not is_inside_root or not self._is_ours(path):
                continue
            self._keep_if_edited(path)
            with tolerating(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                target.unlink()
            for folder in list(PurePosixPath(path).parents)[:-1]:
                with tolerating(OSError):
                    (self.root / folder).rmdir()
        self._ledger.delete()

    def was_deleted(self) -> bool:
        """Whether someone has removed the dump, or its visible files, since it was last saved."""
        return not (self._ledger.exists() and self._manifests())

    def place(self, name: str) -> str:
        """The path that `write(name, ...)` will use: `name`, unless someone else's file is there."""
        if not is_inside(name):
            raise ValueError(f"{name!r} is not a path inside the dump")
        if self._is_free(name):
            return name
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

    def reserve(self, name: str) -> str:
        """The path for a file that may grow by `append`, and that the manifest's `files` need not list."""
        path = self.place(name)
        self._keep_if_edited(path)
        self._ledger.enter(path, None)
        return path

    def append(self, path: str, text: str) -> None:
        """Add to a file that was reserved. Nothing is buffered, so a killed job loses none of it."""
        data = self._encoded(text)
        with open(os.path.join(self.root, path), "ab") as file:
            file.write(data)
        self.bytes_written += len(data)

    def seal(self, path: str) -> None:
        """Nothing more will be appended, unless the file is reserved again."""
        self._ledger.seal(path)

    def remove(self, file: File) -> None:
        self.recording.files.remove(self._files.pop(file.path))
        self._keep_if_edited(file.path)
        (self.root / file.path).unlink(missing_ok=True)

    def save(self) -> None:
        """Write the manifest and the details that have changed, and drop those that it no longer names."""
        text, in_use = manifest_text(self.recording, self.details)
        if unused := [f for f in self.recording.files if f.kind == "details" and f.path not in in_use]:
            for file in unused:
                self.remove(file)
            text, _ = manifest_text(self.recording, self.details)
        self.put_manifest(text)

    def put_manifest(self, text: str) -> None:
        name = MANIFEST if self._is_free(MANIFEST) else SPARE_MANIFEST
        self._put(self.place(name), text, is_derived=True)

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
        with tolerating(OSError, ValueError):  # The program may have closed the stream.
            print(f"dynascope: your changes to {path!r} are kept in {str(kept)!r}", file=sys.stderr)

    def _is_plain_folder(self, name: str) -> bool:
        folder = os.path.join(self.root, name)
        return not os.path.islink(folder) and (os.path.isdir(folder) or not os.path.exists(folder))

    def _is_free(self, path: str) -> bool:
        folder, slash, _ = path.partition("/")
        if slash and not self._is_plain_folder(folder):
            return False
        target = os.path.join(self.root, path)
        return not os.path.lexists(target) or (self._is_ours(path) and not os.path.isdir(target))

    def _encoded(self, text: str) -> bytes:
        return self.secrets.mask(text).encode(errors="backslashreplace")

    def _put(self, path: str, content: str | bytes, *, is_derived: bool) -> None:
        data = self._encoded(content) if isinstance(content, str) else content
        self._keep_if_edited(path)
        target = os.path.join(self.root, path)
        if not os.path.isdir(folder := os.path.dirname(target)):
            os.makedirs(folder, exist_ok=True)
        self._ledger.enter(path, None if is_derived else data)
        # Renaming into place means that a kill or a full disk never leaves half a file.
        try:
            if os.path.lexists(self._draft):
                os.unlink(self._draft)
            self._draft.write_bytes(data)
            os.replace(self._draft, target)
        except OSError:
            with tolerating(OSError):
                self._draft.unlink()
            raise
        self.bytes_written += len(data)


def is_manifest(path: Path) -> bool:
    """Whether dynascope wrote the file at `path` as a manifest."""
    try:
        with open(path, "rb") as file:
            return file.read(len(SIGNATURE)) == SIGNATURE.encode()
    except OSError as error:
        raise_if_signalled(error)
        return False
