"""Finds the logs among the files that a user names, and opens them."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from dynascope import _core
from dynascope.recording import DumpError

CHUNK_BYTES = 2**18
SEARCHED_BYTES = 2**24
"""How far into a file its first record is looked for, past a job's other output."""
DEEPEST_FOLDER = 3
HOW_TO_TRACE = "run the program with TORCH_TRACE=DIR set, and give that folder"

_GZIP = b"\x1f\x8b"
TORCHS_NAME = "dedicated_log_torch_trace"
_RANK_IN_TORCHS_NAME = re.compile(rf"{TORCHS_NAME}_rank_([0-9]{{1,9}})(?![0-9])")
_RANK_IN_NAME = re.compile(r"rank_?([0-9]{1,9})(?![0-9])")
_RANK_IN_HEADER = re.compile(r'[}\]], "rank": ([0-9]{1,9})\b')
_TORCH_LOGS = re.compile(
    rb"[VIWE]\d{4} \d\d:\d\d:\d\d\.\d+ +\d+ \S+:\d+\] (\[[!\d]|\[__)|\] torch\._\w+.*: \["
)
_OTHER_FORMATS = {
    (b"\xff\xfe", b"\xfe\xff"): "it is UTF-16, as PowerShell saves text; use the file that torch wrote",
    (b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "it is an archive; unpack it first",
}


@dataclass(frozen=True)
class LogFile:
    path: Path
    size: int
    rank: int | None


class UnreadableError(Exception):
    """The rest of a file cannot be had."""


def chunks(path: Path) -> Iterator[tuple[bytes, int]]:
    """The file's content piece by piece, each with how many bytes on disk have been read."""
    try:
        with open(path, "rb") as file:
            stream: BinaryIO | gzip.GzipFile = (
                gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file
            )
            # Unlike `read`, `read1` hands over all that comes before a flaw in an archive.
            while data := stream.read1(CHUNK_BYTES):  # type: ignore[union-attr]
                yield data, file.tell()
    except (OSError, EOFError, zlib.error) as error:
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None


def find_logs(paths: Sequence[str | os.PathLike[str]]) -> tuple[list[LogFile], list[str]]:
    """The logs at or under `paths`, and why any other that has a log's name could not be read.

    A file that is named outright must be a log, unless a shell's `*` has put it beside one.
    """
    logs: dict[Path, LogFile] = {}
    refusals, problems, silent = [], [], set()
    for given in map(Path, paths):
        if not given.exists():
            raise DumpError(f"{given} does not exist")
        for path in _files_under(given, DEEPEST_FOLDER) if given.is_dir() else [given]:
            try:
                logs.setdefault(path.resolve(), _identify(path))
            except DumpError as refusal:
                is_torchs = path.name.startswith(TORCHS_NAME)
                if path == given or is_torchs or "TORCH_LOGS" in str(refusal):
                    refusals.append(str(refusal))
                if is_torchs and path.is_file() and path.stat().st_size:
                    problems.append(str(refusal))
                elif rank := _RANK_IN_TORCHS_NAME.match(path.name):
                    silent.add(int(rank[1]))
    if not logs:
        nothing = f"{paths[0]} is not a dynascope dump: it has no manifest.json, and no TORCH_TRACE log"
        raise DumpError(refusals[0] if refusals else nothing)
    ranks = {log.rank for log in logs.values()}
    problems += [f"the log of rank {rank} is empty" for rank in sorted(silent - ranks) if None not in ranks]
    return list(logs.values()), problems


def _files_under(folder: Path, depth: int) -> list[Path]:
    """Those of the nearest level that has logs by torch's name; else the folder's own, and any .log below."""
    level, others = [folder], list[Path]()
    for number in range(depth):
        try:
            entries = sorted(entry for each in level for entry in each.iterdir() if entry.name[:1] != ".")
        except OSError as error:
            if not number:
                raise DumpError(f"cannot read {folder}: {error.strerror}") from None
            break
        files = [entry for entry in entries if entry.is_file()]
        named = [file for file in files if file.name.startswith(TORCHS_NAME)]
        if any(file.stat().st_size for file in named):
            return named if number else files
        others += [file for file in files if not number or ".log" in file.suffixes]
        level = [entry for entry in entries if entry.is_dir()]
    return others


def _identify(path: Path) -> LogFile:
    if not path.is_file():
        raise DumpError(f"{path} is not a regular file: save the log, and give its name")
    framer, opening, searched = _core.Framer(), b"", 0
    headers: list[str] = []
    try:
        for data, _ in chunks(path):
            opening = opening or data
            headers += [record[4] for record in framer.feed(data)]
            searched += len(data)
            if framer.records or searched >= SEARCHED_BYTES or opening[257:262] == b"ustar":
                break
    except UnreadableError as error:
        if not framer.records:
            raise DumpError(f"cannot read {path}: {error}") from None
    headers += [record[4] for record in framer.finish()]
    if not framer.records or opening[257:262] == b"ustar":
        raise DumpError(f"{path} is not a TORCH_TRACE log: {_what_else(opening)}")
    if b'"}\r\t' in opening:
        raise DumpError(f"{path} has lines that end in CR alone: use the file that torch wrote")
    if b"\t" not in opening and re.search(rb'"has_payload": "\w+"}\r?\n +[^ VIWE]', opening):
        raise DumpError(f"{path} has spaces for its tabs, as after pasting: use the file that torch wrote")
    # A copied file may keep another rank's number inside, so torch's name for it comes first.
    found = [_RANK_IN_TORCHS_NAME.match(path.name), *map(_RANK_IN_HEADER.search, headers)]
    ranks = filter(None, [*found, _RANK_IN_NAME.search(path.name)])
    return LogFile(path, path.stat().st_size, next((int(match[1]) for match in ranks), None))


def _what_else(opening: bytes) -> str:
    if not opening.strip():
        return "it is empty, as when the job compiled nothing"
    if opening[257:262] == b"ustar":
        return "it is an archive; unpack it first"
    for marks, advice in _OTHER_FORMATS.items():
        if opening.startswith(marks):
            return advice
    if _TORCH_LOGS.search(opening):
        return f"it is the text that TORCH_LOGS prints; {HOW_TO_TRACE}"
    return "it holds no record of one, and is not a dump's folder"
