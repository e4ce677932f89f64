"""The program's source, as far as a log quotes it."""

from __future__ import annotations

import os
import re
import tokenize
from collections.abc import Iterator

from dynascope.builder import events
from dynascope.recording.model import Location
from dynascope.recording.stacks import is_torchs

LAST_LINE = 200_000
"""A quote from further down is not kept: a copy has a line for each one before it."""
LARGEST_FILE = 2**24

_OF_PYTHON = re.compile(r"[/\\][Ll]ib[/\\]python[\d.]+t?[/\\](?!.*-packages)|^<frozen ")
_OURS = re.compile(
    r"[/\\]dynascope[/\\](?:capture|cli|torch_internals|numerics|live)[/\\]|__transformed_code_[^/\\]*$"
)
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_IN_TORCH = re.compile(r"(.*[/\\]torch[/\\])_dynamo[/\\]")


class Sources:
    def __init__(self) -> None:
        self._quotes: dict[str, dict[int, str]] = {}
        self._full_names: dict[str, str] = {}
        self._torch_folder: tuple[str, ...] = ()
        self.interned: dict[int, str] = {}  # Stacks name their files by number.

    def intern(self, number: int, file: str) -> None:
        self.interned[number] = file
        if not self._torch_folder and (match := _IN_TORCH.match(file)):
            self._torch_folder = (match[1],)

    def is_machinery(self, file: str) -> bool:
        """Whether the file is torch's, Python's or ours, so that its lines tell the user little."""
        return (
            file.startswith(self._torch_folder)
            or is_torchs(file)
            or bool(_OF_PYTHON.search(file) or _OURS.search(file))
        )

    def quote(self, location: Location, code: str = "") -> Location:
        lines = self._quotes.setdefault(location.file, {})
        if 0 < location.line <= LAST_LINE and not lines.get(location.line):
            lines[location.line] = code.strip()
        return location

    def line(self, location: Location) -> str:
        return self._quotes.get(location.file, {}).get(location.line, "")

    def quote_shortened(self, location: Location, code: str) -> Location:
        """In a guard's comment, torch drops the part of a file's name that its own folder shares."""
        short = location.file
        if short not in self._full_names:
            known = {file for file in (*self._quotes, *self.interned.values()) if file.endswith(short)}
            folder = "".join(self._torch_folder)
            fitting = [
                file
                for file in known
                if len(file) <= len(short) + 2 or folder.startswith(file[: -len(short)])
            ]
            self._full_names[short] = max(fitting or known or [short], key=len)
        return self.quote(Location(self._full_names[short], location.line, location.function), code)

    def copies(self) -> Iterator[events.SourceRead]:
        for file, quotes in self._quotes.items():
            is_library = self.is_machinery(file) or bool(_INSTALLED.search(file))
            whole = _agreeing_text(file, {line: code for line, code in quotes.items() if code})
            quoted = (
                "" if whole else "".join(f"{quotes.get(n + 1, '')}\n" for n in range(max(quotes, default=0)))
            )
            yield events.SourceRead(file, whole or quoted, is_library, partial=not whole)


def _agreeing_text(file: str, quotes: dict[int, str]) -> str:
    """The file of that name on this machine, if it is Python and has every line that the log quotes."""
    try:
        if (
            not (quotes and file.endswith(".py") and os.path.isfile(file))
            or os.path.getsize(file) > LARGEST_FILE
        ):
            return ""
        with tokenize.open(file) as stream:
            text = stream.read()
    except (OSError, SyntaxError, ValueError):
        return ""
    lines = text.split("\n")
    agrees = all(
        number <= len(lines) and lines[number - 1].strip() == code for number, code in quotes.items()
    )
    return text if agrees else ""
