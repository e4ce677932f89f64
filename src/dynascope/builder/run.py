"""Handles the events that concern a run as a whole: its sources, logs, notes and measurements."""

from __future__ import annotations

import os

from dynascope.builder import events
from dynascope.builder.draft import Draft
from dynascope.recording.model import File, SourceFile
from dynascope.text.names import identifier

_MASKING = "a value from the environment is masked in this dump, since its name suggests a secret: "


class _Copies(dict[str, str]):
    """The path of each source file's copy."""


class _Logs:
    def __init__(self) -> None:
        self.paths: dict[str, str] = {}  # By compilation.
        self.growing: set[str] = set()


def describe_process(draft: Draft, event: events.ProcessSeen) -> None:
    recording = draft.recording
    recording.torch_version, recording.python_version = event.torch_version, event.python_version
    recording.rank, recording.world_size = event.rank, event.world_size


def describe_log(draft: Draft, event: events.LogRead) -> None:
    draft.recording.log = event.name


def end_log(draft: Draft, event: events.LogEnded) -> None:
    recording = draft.recording
    recording.damage = event.damage
    recording.complete = not (event.is_cut_off or recording.in_progress)


def add_span(draft: Draft, event: events.PhaseTimed) -> None:
    draft.recording.spans.append(event.span)


def add_lookup(draft: Draft, event: events.CacheAsked) -> None:
    draft.recording.cache_lookups.append(event.lookup)


def copy_source(draft: Draft, event: events.SourceRead) -> None:
    copies = draft.state(_Copies)
    draft.source_lines[event.file] = event.text.removesuffix("\n").split("\n")
    if event.file in copies:
        draft.write(copies[event.file], event.text, "source")
        return
    stem = identifier(os.path.splitext(os.path.basename(event.file))[0])
    # Not .py: a notebook's cell need not compile, and a copy must not be taken for the original.
    copies[event.file] = draft.write(draft.numbered(f"sources/{stem}.{{}}.txt"), event.text, "source").path
    draft.recording.sources.append(SourceFile(event.file, copies[event.file], event.library, event.partial))


def write_file(draft: Draft, event: events.FileMade) -> File:
    name = draft.numbered(event.name) if "{}" in event.name else event.name
    return draft.write(name, event.content, event.kind, graph=event.graph, compilation=event.compilation)


def append_log(draft: Draft, event: events.Logged) -> None:
    logs, key = draft.state(_Logs), event.compilation
    if key not in logs.paths:
        name = f"{identifier(key)}.{draft.compilations[key].function}" if key else "other"
        logs.paths[key] = draft.write(f"logs/{name}.log", "", "log", compilation=key).path
    if logs.paths[key] not in logs.growing:
        logs.growing.add(draft.writer.reserve(logs.paths[key]))
    draft.writer.append(logs.paths[key], event.text)


def seal_logs(draft: Draft) -> None:
    logs = draft.state(_Logs)
    for path in sorted(logs.growing):
        if (draft.writer.root / path).is_file():
            draft.writer.seal(path)
    logs.growing.clear()


def add_note(draft: Draft, event: events.Noted) -> None:
    notes = draft.recording.notes
    if event.text not in notes:
        notes[:] = [note for note in notes if not (event.replaces and note.startswith(event.replaces))]
        notes.append(event.text)


def note_masking(draft: Draft) -> bool:
    """Says whether the note is new."""
    names = sorted(draft.writer.secrets.masked)
    if not names or (text := _MASKING + ", ".join(names)) in draft.recording.notes:
        return False
    add_note(draft, events.Noted(text, _MASKING))
    return True


def add_unseen(draft: Draft, event: events.RanUnseen) -> None:
    if event.text not in draft.recording.unseen:
        draft.recording.unseen.append(event.text)


def note_early_end(draft: Draft, event: events.EndedEarly) -> None:
    draft.recording.ended_by = event.exception


def add_fault(draft: Draft, event: events.Faulted) -> None:
    if event.fault not in draft.recording.faults:
        draft.recording.faults.append(event.fault)


def add_check(draft: Draft, event: events.CheckBegan) -> None:
    draft.recording.checks.append(event.check)


def add_finding(draft: Draft, event: events.FindingMade) -> None:
    for record in (*draft.recording.checks, *draft.recording.findings):
        draft.changing(record)
    recording = draft.recording
    (recording.lesser_findings if event.finding.lesser else recording.findings).append(event.finding)


def add_call_timings(draft: Draft, event: events.CallTimed) -> None:
    draft.recording.call_benchmarks.append(event.timings)


def set_graph_timings(draft: Draft, event: events.GraphsTimed) -> None:
    draft.recording.benchmarks = event.benchmarks
    draft.journal.reorder()


def set_profiles(draft: Draft, event: events.Profiled) -> None:
    draft.recording.profiles = event.profiles
    draft.journal.reorder()
