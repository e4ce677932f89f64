"""Keeps a growing recording on disk at a cost that is linear in its size.

The manifest is written again whenever that is cheap beside the rest of the dump. In between, each change is
appended to a journal, which the loader applies on top of the manifest.
"""

from __future__ import annotations

import copy
import json
import os
from typing import Any

from dynascope.recording.manifest import FIELDS, joined, value_text
from dynascope.recording.writer import Writer

JOURNAL = "journal.jsonl"
_FREE_BYTES = 128 * 1024
_MANIFEST_SHARE = 0.25  # Of all the bytes written.


class Journal:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._texts: dict[str, Any] = {}  # Each field's JSON, or that of each of its records.
        self._values: dict[str, object] = {}  # Each other field as it was last written.
        self._records: dict[str, list[object]] = {}  # Each list as it was last written.
        self._positions: dict[int, tuple[str, int]] = {}
        self._touched: dict[int, object] = {}
        self._is_reordered = self._has_entries = False
        self._size = self._manifest_bytes = 0

    def open(self) -> None:
        self._writer.recording.journal = self._writer.reserve(JOURNAL)
        self._changes()
        self._write_manifest()

    def touch(self, record: object) -> None:
        """Say that a record of one of the recording's lists has changed. New ones are found without it."""
        self._touched[id(record)] = record

    def reorder(self) -> None:
        """Say that a list has lost a record, or has gained one before its end."""
        self._is_reordered = True

    def flush(self) -> None:
        writer = self._writer
        if not (changes := self._changes()) or not writer.recording.journal:
            return
        is_cheap = self._manifest_bytes + self._size <= _FREE_BYTES + _MANIFEST_SHARE * writer.bytes_written
        # Always onto a journal that exists, so that it agrees with the next manifest should it outlive it.
        if self._has_entries or not is_cheap:
            writer.append(writer.recording.journal, f"[{', '.join(changes)}]\n")
            self._has_entries = True
        if is_cheap:
            self._write_manifest()

    def close(self) -> None:
        """Write the manifest afresh, with no journal."""
        recording = self._writer.recording
        path, recording.journal = recording.journal, ""
        self._writer.save()
        self._texts, self._records, self._positions = {}, {}, {}
        self._remove(path)

    def _write_manifest(self) -> None:
        text = joined(self._texts)
        self._writer.put_manifest(text)
        self._size = len(text)
        self._manifest_bytes += len(text)
        self._remove(self._writer.recording.journal)

    def _remove(self, path: str) -> None:
        if self._has_entries and os.path.lexists(target := self._writer.root / path):
            target.unlink()
        self._has_entries = False

    def _changes(self) -> list[str]:
        changes = []
        touched: dict[str, list[int]] = {}
        for name, at in filter(None, map(self._positions.get, self._touched)):
            touched.setdefault(name, []).append(at)
        self._touched = {}
        is_reordered, self._is_reordered = self._is_reordered, False
        for name in FIELDS:
            value = getattr(self._writer.recording, name)
            if not isinstance(value, list):
                changes += self._set(name, value)
                continue
            known, texts = self._records.setdefault(name, []), self._texts.setdefault(name, [])
            if known and (is_reordered or isinstance(known[0], str)):
                pairs = enumerate(zip(known, value, strict=False))
                same = next((n for n, (old, new) in pairs if old is not new), min(len(known), len(value)))
                if same < len(known):
                    del known[same:], texts[same:]
                    changes.append(f'{{"field": "{name}", "length": {same}}}')
            changed = [at for at in touched.get(name, ()) if at < len(known)]
            for at in (*changed, *range(len(known), len(value))):
                changes += self._set_item(name, at, value[at])
        return changes

    def _set(self, name: str, value: object) -> list[str]:
        if name in self._texts and self._values[name] == value:
            return []
        self._texts[name] = text = value_text(value)
        self._values[name] = copy.copy(value)
        return [f'{{"field": "{name}", "value": {text}}}']

    def _set_item(self, name: str, at: int, record: object) -> list[str]:
        text, texts = self._writer.details.record_text(record), self._texts[name]
        if texts[at : at + 1] == [text]:
            return []
        texts[at : at + 1], self._records[name][at : at + 1] = [text], [record]
        self._positions[id(record)] = name, at
        return [f'{{"field": "{name}", "at": {at}, "value": {text}}}']


def replay(journal: str, manifest: dict[str, Any]) -> None:
    """Apply a journal to a manifest's data. Raises ValueError at the first line that makes no sense."""
    for number, line in enumerate(journal.split("\n")[:-1], 1):  # A kill may have cut the last one short.
        try:
            for change in json.loads(line):
                name = change["field"]
                if "length" in change:
                    del manifest.setdefault(name, [])[change["length"] :]
                elif "at" in change:
                    manifest.setdefault(name, [])[change["at"] : change["at"] + 1] = [change["value"]]
                else:
                    manifest[name] = change["value"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ValueError(f"line {number} is damaged") from None
