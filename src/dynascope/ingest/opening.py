"""Opens whatever a user gives for a run: a dump's folder, a log, or a folder of ranks' logs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from dynascope.ingest.files import TORCHS_NAME, LogFile, find_logs
from dynascope.ingest.process import Depth
from dynascope.ingest.reader import read_log
from dynascope.recording import Dump, DumpError, load_all
from dynascope.recording.loader import holds_dump, parts
from dynascope.recording.memory import MemoryWriter
from dynascope.recording.writer import is_manifest

Progress = Callable[[LogFile, int], None]
"""Hears how many bytes of a log have been read, on any thread."""


@dataclass
class LogDump(Dump):
    """A recording that was read from a log. Its `root` only names it: nothing is on disk."""

    texts: dict[str, str] = field(default_factory=dict, repr=False)
    part: str = ""  # Its folder within a dump of the whole run.
    read_in_full: Callable[[], MemoryWriter] | None = field(default=None, repr=False)

    def read_text(self, path: str) -> str | None:
        return self.texts.get(path)

    def in_full(self) -> Dump:
        if self.read_in_full is None:
            return self
        writer = self.read_in_full()
        return LogDump(self.root, writer.recording, list(self.problems), self.damaged, texts=writer.texts)


def open_run(path: str | os.PathLike[str], *, details: bool = True) -> list[Dump]:
    """As `load_all`, for logs too. Nothing is written, and nothing from a log is run."""
    refusal = None
    if holds_dump(path):
        try:
            return _noting_newer_logs(load_all(path, details=details), Path(path))
        except DumpError as error:  # The manifest may be another program's, beside a log.
            if any(is_manifest(each) for part in parts(Path(path)) for each in part.glob("*manifest.json")):
                raise
            refusal = error
    try:
        logs, problems = find_logs([path])
    except DumpError:
        if refusal:
            raise refusal from None
        if os.path.isdir(path) and parts(Path(path)):  # Ranks' folders that have lost their manifests.
            return load_all(path, details=details)
        raise
    return list(read_logs(logs, problems, Path(path), details=details))


def _noting_newer_logs(dumps: list[Dump], folder: Path) -> list[Dump]:
    """After an import into the logs' own folder, a later job may have written there."""
    if not dumps[0].recording.log:
        return dumps
    since = max((file.stat().st_mtime for file in dumps[0].root.glob("*manifest.json")), default=0)
    imported = {dump.recording.log for dump in dumps}
    logs = (log for log in sorted(folder.glob(f"{TORCHS_NAME}*")) if log.name not in imported)
    if newer := [log.name for log in logs if log.stat().st_size and log.stat().st_mtime > since]:
        dumps[0].problems.append(
            f"{newer[0]} is newer than this imported dump: import again, or name that file"
        )
    return dumps


def read_logs(
    logs: Sequence[LogFile],
    problems: list[str],
    root: Path,
    *,
    details: bool = True,
    on_progress: Progress | None = None,
) -> list[LogDump]:
    """Each process's recording, ranks first and in order."""

    def read(log: LogFile, depth: Depth) -> list[MemoryWriter]:
        return read_log(log, depth, partial(on_progress, log) if on_progress else lambda _: None)

    depth = Depth.ALL if details else Depth.CODE if len(logs) > 1 else Depth.VERDICT
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = (
            list(pool.map(partial(read, depth=depth), logs)) if len(logs) > 1 else [read(logs[0], depth)]
        )
    if depth == Depth.VERDICT and len(results[0]) > 1:
        results = [read(logs[0], depth := Depth.CODE)]

    dumps = []
    for log, writers in zip(logs, results, strict=True):
        for index, writer in enumerate(writers):
            again = partial(_read_again, log, index) if depth < Depth.ALL else None
            dump = LogDump(
                root, writer.recording, list(writer.recording.damage), texts=writer.texts, read_in_full=again
            )
            dumps.append(dump)
    dumps = _without_idle(dumps)
    _name_parts(dumps, root)
    dumps[0].recording.damage += problems
    dumps[0].problems += problems
    return dumps


def _read_again(log: LogFile, index: int) -> MemoryWriter:
    writers = read_log(log, Depth.ALL, lambda _: None)
    if index >= len(writers):
        raise DumpError(f"{log.path} changed while it was being read")
    return writers[index]


def _without_idle(dumps: list[LogDump]) -> list[LogDump]:
    """Workers that load data or build kernels leave logs too. A rank that compiled nothing is news."""

    def is_busy(dump: LogDump) -> bool:
        return bool(dump.recording.compilations or dump.recording.graphs or dump.problems)

    ranks = {None, *(dump.recording.rank for dump in dumps if is_busy(dump))}
    kept = [dump for dump in dumps if is_busy(dump) or dump.recording.rank not in ranks] or dumps[:1]
    return sorted(kept, key=lambda dump: (dump.recording.rank is None, dump.recording.rank or 0))


def _name_parts(dumps: list[LogDump], root: Path) -> None:
    """As capture names its folders."""
    totals, seen = Counter(dump.recording.rank for dump in dumps), Counter[int | None]()
    for dump in dumps if len(dumps) > 1 else ():
        rank = dump.recording.rank
        names = [f"rank_{rank}"] * (rank is not None) + [f"process_{seen[rank]}"] * (seen[rank] > 0)
        seen[rank] += 1
        dump.part = "/".join(names)
        dump.root = root / dump.part
        if totals[rank] > 1:
            dump.recording.notes.append(
                f"this is {dump.recording.log}; if the logs are of separate runs, give just one"
            )
