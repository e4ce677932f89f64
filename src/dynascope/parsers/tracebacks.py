"""The frames in a printed traceback."""

from __future__ import annotations

import re

from dynascope.recording.model import Location

_FRAME = re.compile(
    r'^ *File "([^\n]*)", line (\d{1,9}), in ([^\n]*)(?:\n {4,}(?!File "| )([^\n]*))?', re.MULTILINE
)


def read_frames(text: str) -> list[tuple[Location, str]]:
    """Outermost first, each with the line of source that is quoted for it, if one is."""
    return [(Location(file, int(line), name), code) for file, line, name, code in _FRAME.findall(text)]
