"""A cache entry's guards, from the tree that torch prints of them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

from dynascope import _core
from dynascope.parsers.guards import SUBJECT, split_comment
from dynascope.recording.model import Guard, Location

_PLACE = re.compile(r"(.+?):(\d{1,9}) in ([^\s,]+)")
_COMPILER = re.compile(r"(?:^|/torch/)(?:_dynamo/|_functorch/|_inductor/|_subclasses/|fx/|_guards\.py)")

Locate = Callable[[Location, str], Location]
"""Given a place whose file torch has shortened, and the line that is quoted for it, the full place."""


def read_guards(text: str, locate: Locate) -> list[Guard]:
    """Their code keeps its addresses."""
    if text.lstrip().startswith("["):  # Before the guards were a tree, a list of their texts.
        parts = (part for each in json.loads(text) for part in _texts(each))
        rows = [("", _first_subject(part), *split_comment(part)) for part in parts]
    else:
        rows = _core.parse_guard_tree(text)
    places = {comment: place_in(comment, locate) for comment in dict.fromkeys(row[3] for row in rows)}
    return [
        Guard(code, kind, _first_subject(code) if kind == "SHAPE_ENV" else subject, places[comment])
        for kind, subject, code, comment in rows
    ]


def place_in(comment: str, locate: Locate) -> Location | None:
    """The user's line in a comment such as `# y = x + 1  # model.py:23 in forward`."""
    parts = comment[2:4096].split("  # ")
    for index, part in enumerate(parts):
        if (match := _PLACE.match(part)) and not _COMPILER.search(match[1]):
            return locate(Location(match[1], int(match[2]), match[3]), "  # ".join(parts[:index]))
    return None


def _first_subject(code: str) -> str:
    match = SUBJECT.search(code)
    return match[0] if match else ""


def _texts(guard: dict[str, object]) -> list[str]:
    code = guard["code"]
    return list(map(str, code)) if isinstance(code, list) else [str(code)] if code else []
