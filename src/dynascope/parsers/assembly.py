"""Finds the line of a Triton kernel that each line of its TTIR, TTGIR or PTX comes from."""

from __future__ import annotations

import re

_ALIAS = re.compile(r"(#loc\d*) = loc\((.*)\)$")
_PLACE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+):\d+|#loc\d*')
_PTX_PLACE = re.compile(r"\s*\.loc\s+(\d+) (\d{1,9}) \d+(?:.*inlined_at (\d+) (\d{1,9}))?")
_MOST_CALLS = 64


def kernel_lines(text: str, language: str, source: str) -> list[int]:
    """For each line, a line of the kernel's `source`, or 0. Code from a helper counts for its call.

    Triton read the kernel from a file with another opening. The first place that it names is the `def`.
    """
    lines = text.split("\n")
    found = _of_ptx(lines) if language == "ptx" else _of_ir(lines)
    first = re.search(r"\.loc\s+1 (\d{1,9})" if language == "ptx" else r'loc\("[^\n]*?":(\d{1,9}):', text)
    decorator = source.find("@triton_heuristics.")
    definition = source.find("\ndef ", decorator) if decorator >= 0 else -1
    if not first or definition < 0:
        return [0] * len(lines)
    shift = source.count("\n", 0, definition) + 2 - int(first[1])
    return [line and line + shift for line in found]


def _of_ptx(lines: list[str]) -> list[int]:
    found, current = [], 0
    for line in lines:
        if place := _PTX_PLACE.match(line):
            # The kernel's file is the first. A helper's helper names only its caller, and keeps the line.
            current = int(place[2]) if place[1] == "1" else int(place[4]) if place[3] == "1" else current
        elif line.startswith("}"):
            current = 0
        found.append(current)
    return found


def _of_ir(lines: list[str]) -> list[int]:
    aliases = {match[1]: match[2] for match in map(_ALIAS.match, lines) if match}
    own = next((m[1] for text in aliases.values() for m in _PLACE.finditer(text) if m[2]), None)
    known: dict[str, int] = {}

    def resolve(text: str, depth: int = 0) -> int:
        for match in _PLACE.finditer(text) if depth < _MOST_CALLS else ():
            if not match[2] and match[0] not in known:
                known[match[0]] = 0  # An edited file may go in a circle.
                known[match[0]] = resolve(aliases.get(match[0], ""), depth + 1)
            if line := int(match[2][:9]) * (match[1] == own) if match[2] else known[match[0]]:
                return line
        return 0

    return [
        0 if line.startswith("#") or " loc(" not in line else resolve(line.rpartition(" loc(")[2])
        for line in lines
    ]
