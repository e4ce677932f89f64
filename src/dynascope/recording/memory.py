"""A dump that is held in memory, until someone asks for it on disk."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from dynascope.recording.loader import DumpError
from dynascope.recording.model import File, Recording
from dynascope.recording.writer import Writer
from dynascope.text.secrets import Secrets


class MemoryWriter(Writer):
    """Serves a `Builder` that is never opened or saved."""

    def __init__(self, secrets: Secrets) -> None:
        self.recording, self.secrets = Recording(), secrets
        self.texts: dict[str, str] = {}
        self._files = {}

    def place(self, name: str) -> str:
        return name

    def _put(self, path: str, content: str | bytes, *, is_derived: bool) -> None:
        assert isinstance(content, str)
        self.texts[path] = self.secrets.mask(content)


def write_out(recording: Recording, texts: dict[str, str], root: Path) -> None:
    """Into a folder that has been claimed and cleared."""
    if taken := next((path for path in texts if os.path.lexists(root / path)), None):
        raise DumpError(
            f"{root / taken} is in the way, and dynascope did not write it: choose another folder"
        )
    files: list[File] = []
    writer = Writer(root, replace(recording, files=files))
    for file in recording.files:
        if (
            writer.write(
                file.path, texts[file.path], file.kind, compilation=file.compilation, graph=file.graph
            ).path
            != file.path
        ):
            raise DumpError(f"{root / Path(file.path).parent} is in the way: choose another folder")
    writer.save()
