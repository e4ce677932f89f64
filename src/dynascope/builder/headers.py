"""The comments in dumped files, in which a user's text must stay a comment."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from functools import lru_cache

from dynascope.recording.model import Location
from dynascope.text.terminal import inert

_WIDTH = 108
_MOST_FILES = 6
_MOST_RANGES = 12


@lru_cache(maxsize=64)  # Most headers say the same of breakpoints.
def comment(text: str) -> str:
    if 0 < len(text) <= _WIDTH and text.isprintable() and text[0] != " ":
        return f"# {text.rstrip()}\n"
    wrapped = textwrap.wrap(inert(text), _WIDTH, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in wrapped)


def header(what: str, locations: Iterable[Location], breakpoints: str) -> str:
    """The comment that opens a dumped file: what it is, where it came from, whether it takes breakpoints."""
    lines: dict[str, set[int]] = {}
    for location in locations:
        lines.setdefault(location.file, set()).add(location.line)
    origins = [f"# From {inert(file)}:{_ranges(numbers)}\n" for file, numbers in lines.items()]
    if len(origins) > _MOST_FILES:
        origins[_MOST_FILES - 1 :] = [f"# From {len(origins) - _MOST_FILES + 1} more files\n"]
    # Python would take "coding:" in a file's first two lines for the name of its encoding.
    opening = comment(what.replace("coding:", "coding :").replace("coding=", "coding ="))
    opening += "#\n" if opening.count("\n") < 2 else ""
    return "".join([opening, *origins, comment(f"Breakpoints: {breakpoints}"), "\n"])


def _ranges(numbers: set[int]) -> str:
    starts = sorted(n for n in numbers if n - 1 not in numbers)
    ends = sorted(n for n in numbers if n + 1 not in numbers)
    if len(starts) > _MOST_RANGES:
        starts, ends = starts[:1], ends[-1:]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def as_comment(text: str) -> str:
    return "".join(f"# {inert(line.expandtabs())}".rstrip() + "\n" for line in text.splitlines())
