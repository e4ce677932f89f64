"""Opens a dump that may be damaged, edited or from elsewhere. Nothing in it is executed or unpickled."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dynascope.recording.codec import Decoder, is_inside
from dynascope.recording.journal import replay
from dynascope.recording.ledger import LEDGER
from dynascope.recording.model import FORMAT_VERSION, Location, Recording
from dynascope.recording.writer import MANIFEST, SPARE_MANIFEST

MAX_FILE_BYTES = 512 * 2**20
PART = re.compile(r"(rank|process)_([0-9]{1,9})")
"""Names the folders of ranks, and of processes that found the folder in use."""
VLLM_RANK = re.compile(r"(rank)_([0-9]{1,9})_dp_[0-9]{1,9}")
"""Names the folder that vLLM gives to each of its ranks."""


class DumpError(Exception):
    """There is nothing to show. The message names the cause."""


@dataclass
class Dump:
    """One process's recording, with access to its files."""

    root: Path
    recording: Recording
    problems: list[str] = field(default_factory=list)  # Damage met so far, each as a sentence to show.
    damaged: bool = False  # Whether records may be missing, so that counts cannot be trusted.
    _source_lines: dict[str, list[str]] = field(default_factory=dict, repr=False)

    def read_text(self, path: str) -> str | None:
        """A file of the dump; None, with an entry in `problems`, if it cannot be had."""
        if not path:
            return None
        try:
            return _read(self.root, path)
        except DumpError as error:
            self._note(str(error))
            return None

    def in_full(self) -> Dump:
        """The same with its long lists, for one that was opened without them."""
        return load(self.root)

    def source_lines(self, file: str) -> list[str]:
        """The lines of a program's file as they were during the run; empty if the dump has no copy."""
        if file not in self._source_lines:
            copy = next((s.copy for s in self.recording.sources if s.file == file), "")
            text = self.read_text(copy)
            self._source_lines[file] = text.removesuffix("\n").split("\n") if text else []
        return self._source_lines[file]

    def source_line(self, location: Location | None) -> str:
        lines = self.source_lines(location.file) if location else []
        return lines[location.line - 1].strip() if location and 0 < location.line <= len(lines) else ""

    def _note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


def load(folder: str | os.PathLike[str], *, details: bool = True) -> Dump:
    """The recording in `folder`. Without `details`, long lists (guards, nodes, kernels) are empty."""
    root = _folder(folder)
    name = _manifest_name(root)
    if name is None:
        raise DumpError(f"{root} is not a dynascope dump: it has no {MANIFEST}")
    dump = Dump(root, Recording())
    data = _parse(_read(root, name), root / name, dump)
    version = data.get("format_version")
    if data.get("format") != "dynascope":
        raise DumpError(f"{root} is not a dynascope dump: another program wrote its {name}")
    if type(version) is int and version > FORMAT_VERSION:
        dump._note(
            f"{name} has format version {version}, newer than this dynascope's {FORMAT_VERSION}: "
            "upgrade dynascope to see all of it"
        )
    elif version is None:
        dump._note(f"{name} has no format version")

    if isinstance(journal := data.get("journal"), str) and is_inside(journal) and _find(root, journal):
        try:
            replay(_read(root, journal), data)
        except (DumpError, ValueError) as error:
            dump._note(f"{journal} could not be read to its end: {error}")

    dump.damaged = bool(dump.problems)

    def fetch(path: str) -> Any:
        text = dump.read_text(path)
        try:
            return json.loads(text or "{}")
        except (ValueError, RecursionError):
            dump._note(f"{path} is not valid JSON")
            return {}

    decoder = Decoder(fetch, details=details)
    dump.recording = decoder.decode(Recording, data)
    dump.problems += [f"{name} is damaged: {problem}" for problem in decoder.problems]
    dump.damaged |= bool(decoder.problems)
    dump.problems += dump.recording.damage
    needed = (file.path for file in dump.recording.files if file.kind != "explorer")  # That can be rebuilt.
    missing = [path for path in needed if _find(root, path) is None]
    if missing:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        dump._note(f"missing from the dump: {', '.join(missing[:3])}{more}")
    return dump


def load_all(folder: str | os.PathLike[str], *, details: bool = True) -> list[Dump]:
    """Every recording in `folder`: its own, then each rank's and each further process's. Never empty.

    One that cannot be read is named in the `problems` of the first that can.
    """
    root = _folder(folder)
    dumps, failures = [], []
    for part in parts(root) or [root]:
        try:
            dumps.append(load(part, details=details))
        except DumpError as error:
            failures.append(str(error))
    if not dumps:
        raise DumpError(failures[0])
    if dumps[1:] and dumps[0].root == root and is_idle(dumps[0].recording) and not dumps[0].problems:
        del dumps[0]  # The process that only started the others.
    dumps[0].problems += failures
    dumps[0].damaged |= bool(failures)
    return dumps


def is_idle(recording: Recording) -> bool:
    """Whether the process has had nothing to do with the compiler."""
    return not (
        recording.compilations or recording.graphs or recording.unseen or recording.errors or recording.faults
    )


def holds_dump(path: str | os.PathLike[str]) -> bool:
    """Whether it is a manifest, or a folder with one of its own or of a rank's."""
    root = Path(path)
    if os.path.isdir(root):
        return any(map(_manifest_name, parts(root)))
    return root.name in (MANIFEST, SPARE_MANIFEST)


def parts(root: Path) -> list[Path]:
    """The folders at and under `root` that hold a recording, or should by their name."""
    try:
        names = os.listdir(root)
    except OSError as error:
        raise DumpError(f"cannot read {root}: {error.strerror}") from None
    found = [root] if _manifest_name(root) else []
    named = (PART.fullmatch(name) or VLLM_RANK.fullmatch(name) for name in names)
    matches = sorted(filter(None, named), key=lambda m: (m[1], int(m[2]), m[0]))
    children = [root / match[0] for match in matches]
    inside = {child: parts(child) for child in children if child.is_dir() and not child.is_symlink()}
    # Beside one process's dump, a folder that only has such a name is the user's, as for a checkpoint.
    is_of_ranks = not found or any(inside.values())
    for child, own in inside.items():
        found += own or ([child] if is_of_ranks or os.path.lexists(child / LEDGER) else [])
    return found


def _folder(folder: str | os.PathLike[str]) -> Path:
    root = Path(folder)
    if os.path.isdir(root):
        return root
    if not os.path.exists(root):
        raise DumpError(f"{root} does not exist")
    if root.name in (MANIFEST, SPARE_MANIFEST):
        return root.parent
    advice = ": unpack it first" if root.suffix in (".zip", ".tar", ".gz", ".tgz") else ""
    raise DumpError(f"{root} is a file, not a dump's folder{advice}")


def _manifest_name(root: Path) -> str | None:
    return next((name for name in (SPARE_MANIFEST, MANIFEST) if os.path.lexists(root / name)), None)


def _find(root: Path, path: str) -> str | None:
    # Archives made on macOS spell accented letters in two parts.
    for spelling in (path, unicodedata.normalize("NFD", path), unicodedata.normalize("NFC", path)):
        if os.path.isfile(target := os.path.join(root, spelling)):
            return target
    return None


def _has_link(root: Path, target: str) -> bool:
    """Far quicker than resolving both paths."""
    while len(target) > len(os.fspath(root)):
        if os.path.islink(target):
            return True
        target = os.path.dirname(target)
    return False


def _read(root: Path, path: str) -> str:
    target = _find(root, path) if is_inside(path) else None
    if target is None:
        raise DumpError(f"missing from the dump: {path}")
    if _has_link(root, target) and not Path(target).resolve().is_relative_to(root.resolve()):
        raise DumpError(f"{path} is a link that leads outside the dump")
    try:
        if os.path.getsize(target) > MAX_FILE_BYTES:
            raise DumpError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return Path(target).read_text("utf-8-sig", "replace")
    except OSError as error:
        raise DumpError(f"cannot read {target}: {error.strerror}") from None


def _parse(text: str, path: Path, dump: Dump) -> dict[str, Any]:
    try:
        data = json.loads(text)
    except RecursionError:
        raise DumpError(f"{path} is nested too deeply to be a manifest") from None
    except ValueError as error:
        cause = f"is truncated or not valid JSON ({error})" if text.strip() else "is empty"
        data = _salvage(text[: getattr(error, "pos", 0)])
        if not isinstance(data, dict) or "format_version" not in data:
            raise DumpError(f"{path} {cause}") from None
        dump._note(f"{path.name} {cause}; showing what comes before the damage")
    if not isinstance(data, dict):
        raise DumpError(f"{path} is not a dynascope manifest: it holds no JSON object")
    return data


def _salvage(prefix: str) -> Any:
    """The whole records at the start of a manifest, found by closing it after its last whole line."""
    body = prefix.rpartition("\n")[0].rstrip().removesuffix(",")
    for closing in ("}", "]}"):
        try:
            return json.loads(body + closing)
        except (ValueError, RecursionError):
            continue
    return None
