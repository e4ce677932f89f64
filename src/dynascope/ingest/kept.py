"""Keeps as files the records that say more than the recording has a place for."""

from __future__ import annotations

import json

from dynascope.builder import events
from dynascope.ingest.process import Compile, Depth, Process
from dynascope.ingest.records import Record
from dynascope.text.names import identifier


class _Settings(set[tuple[str, ...]]):
    pass


def keep(process: Process, record: Record) -> None:
    if process.depth == Depth.ALL and record.kind != "chromium_event":
        process.compile_of(record).others.append(record)


def write(process: Process, compile: Compile) -> None:
    """Each payload gets a file. The headers that say anything go in one file, a line for each."""
    records, compile.others = compile.others, []
    stem = f"records/{identifier(compile.id or compile.torch_id or 'outside')}"
    for record in records:
        if record.payload:
            suffix = (
                "json" if record.payload[0] in "[{" and '"encoding": "json"' in record.header_text else "txt"
            )
            name = f"{stem}.{identifier(record.label)}.{{}}.{suffix}"
            process.emit(events.FileMade(name, f"{record.payload}\n", "record", compile.id))
    if headers := "".join(f"{record.header_text}\n" for record in records if record.kind != "artifact"):
        process.emit(events.FileMade(f"{stem}.headers.{{}}.jsonl", headers, "record", compile.id))


def write_file_numbers(process: Process) -> None:
    """The stacks in the kept headers name their files by number."""
    if process.depth == Depth.ALL and process.sources.interned:
        process.emit(
            events.FileMade("records/files.json", json.dumps(process.sources.interned, indent=1), "record")
        )


def keep_settings(process: Process, compile: Compile, configs: dict[str, str]) -> None:
    """One file for each distinct set, under the first compilation that had it."""
    seen = process.state(_Settings)
    if process.depth == Depth.ALL and configs and (key := tuple(configs.values())) not in seen:
        seen.add(key)
        settings = {name: json.loads(json.loads(text)) for name, text in configs.items()}
        process.emit(
            events.FileMade("settings.{}.json", json.dumps(settings, indent=1) + "\n", "settings", compile.id)
        )
