"""Turns one log into a recording for each process that wrote to it.

To read another kind of record, write a function under `@handles` in one of the modules imported here.
"""

from __future__ import annotations

from collections.abc import Callable

from dynascope.builder import events
from dynascope.builder.builder import Builder
from dynascope.ingest import frames, kept, timeline
from dynascope.ingest.files import LogFile
from dynascope.ingest.process import HANDLERS, MALFORMED, Depth, Process
from dynascope.ingest.records import Damage, Record, read_records
from dynascope.recording import DumpError
from dynascope.recording.memory import MemoryWriter
from dynascope.text.secrets import Secrets
from dynascope.text.terminal import counted

MOST_PROCESSES = 1024
ONLY_LIVE = "read from a log; only a live capture (dynascope run) has all values, rewritten code and stepping"


def read_log(log: LogFile, depth: Depth, on_progress: Callable[[int], None]) -> list[MemoryWriter]:
    """One for each process, in the order in which they first appear."""
    secrets = Secrets().learn()
    known = len(secrets)
    writers = _Reader(log, depth, secrets).read(on_progress)
    if len(secrets) > known:  # The log has named a secret, which its earlier records may hold too.
        writers = _Reader(log, depth, secrets).read(on_progress)
    return writers


class _Reader:
    def __init__(self, log: LogFile, depth: Depth, secrets: Secrets) -> None:
        self._log, self._depth, self._secrets = log, depth, secrets
        self._damage = Damage()
        self._handlers = {label: handler for label, (least, handler) in HANDLERS.items() if least <= depth}
        self._processes: dict[int, Process] = {}
        self._writers: list[MemoryWriter] = []

    def read(self, on_progress: Callable[[int], None]) -> list[MemoryWriter]:
        wanted = None if self._depth == Depth.ALL else {label.rpartition(":")[2] for label in self._handlers}
        for record in read_records(self._log.path, wanted, self._damage, on_progress):
            self._dispatch(self._processes.get(record.process) or self._add_process(record.process), record)
        processes = list(self._processes.values()) or [self._add_process(0)]
        for process in processes:
            self._finish(process)
        for process in processes:
            process.emit(events.LogEnded(self._damage.sentences(), self._damage.is_cut_off))
        return self._writers

    def _add_process(self, number: int) -> Process:
        if len(self._processes) >= MOST_PROCESSES:
            raise DumpError(
                f"{self._log.path} has records of more than the limit of {MOST_PROCESSES} processes"
            )
        self._writers.append(MemoryWriter(self._secrets))
        # Up to torch 2.4 a header has a thread's address for a process id, which the framer reads as 0.
        process = Process(Builder(self._writers[-1]).apply, self._depth, self._damage, is_oldest=number == 0)
        process.emit(events.LogRead(self._log.path.name))
        for parent in list(self._processes.values())[:1]:  # A forked child does not repeat the names.
            for key, file in parent.sources.interned.items():
                process.sources.intern(key, file)
        self._processes[number] = process
        return process

    def _dispatch(self, process: Process, record: Record) -> None:
        self._secrets.learn_from(record.payload)
        record.header_text, record.payload = map(self._secrets.mask, (record.header_text, record.payload))
        try:
            if record.kind == "chromium_event" and (
                named := self._handlers.get(f"{record.kind}:{record.name}")
            ):
                named(process, record)
            self._handlers.get(record.label, kept.keep)(process, record)
            if process.rank is None and record.kind == "compilation_metrics" and "rank" in record.header:
                process.rank = int(record.header["rank"] or 0) % 10**9
        except MALFORMED:
            process.reject(record)

    def _finish(self, process: Process) -> None:
        for compile in list(process.waiting.values()):
            (frames.abandon if compile.is_open else frames.flush)(process, compile)
        timeline.finish(process)
        kept.write_file_numbers(process)
        for copy in process.sources.copies():
            process.emit(copy)
        is_alone = len(self._processes) == 1
        ranks = (self._log.rank, process.rank) if is_alone else (process.rank, self._log.rank)
        rank = next((rank for rank in ranks if rank is not None), None)
        process.emit(events.ProcessSeen(process.torch_version, process.python_version, rank))
        process.emit(events.Noted(ONLY_LIVE))
        if lines := self._damage.foreign_lines:
            process.emit(events.Noted(f"passed over {counted(lines, 'line')} of other output in the log"))
