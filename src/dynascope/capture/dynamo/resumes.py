"""A frame's resume functions, and the lines of the user's at which it breaks and goes on."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

from dynascope import _core
from dynascope.decompiler.api import read_code
from dynascope.text.names import RESUME_PREFIX
from dynascope.text.signals import tolerating
from dynascope.text.terminal import inert

Mask = Callable[[str], str]
_LONGEST_COMMENT = 96


def resume_functions(code: CodeType, scope: Mapping[str, Any]) -> list[tuple[str, CodeType]]:
    """The resume functions that a frame can call, by the global that holds each or by its own name."""
    values = [(name, scope.get(name)) for name in code.co_names if name.startswith("__resume_at")]
    values += [(each.co_name, each) for each in code.co_consts if isinstance(each, CodeType)]
    return [(name, resume) for name, value in values if (resume := _resume_code(value))]


def _resume_code(value: Any) -> CodeType | None:
    """A global holds a resume function, its code, or a helper that makes it from its code and cells."""
    found = [getattr(value, "__code__", value)]
    for cell in getattr(value, "__closure__", None) or ():
        with tolerating(ValueError):
            found.append(cell.cell_contents)
    return next((c for c in found if isinstance(c, CodeType) and c.co_name.startswith(RESUME_PREFIX)), None)


def tie_to_lines(
    facts: _core.Facts, users_offset: int | None, code: CodeType, scope: Mapping[str, Any], mask: Mask
) -> None:
    """Add the comments for the frame's graph break and resume calls, and the names of their arguments."""
    resumes = resume_functions(code, scope)
    place = _break_place(users_offset, code, [resume for _, resume in resumes])
    facts.resumes = {name: _describe_resume(resume, place, mask) for name, resume in resumes}
    if place:
        what = "Graph break at" if resumes else "The rest runs uncompiled, from"
        facts.break_comment = _quote(f"{what} {os.path.basename(place[0])}:{place[1]}", *place, mask)


def _describe_resume(resume: CodeType, broke_at: tuple[str, int] | None, mask: Mask) -> _core.Resume:
    parameters = list(resume.co_varnames[: resume.co_argcount])
    line, stores = _core.find_resumption(read_code(resume))
    stack = [index for index, name in enumerate(parameters) if name.startswith("___stack")]
    if stores and stack:
        parameters[stack[-1]] = stores
    file = resume.co_filename
    if (file, line) == broke_at:
        return _core.Resume(parameters, f"Goes on with the rest of line {line}.")
    place = f"line {line}" if broke_at and file == broke_at[0] else f"{os.path.basename(file)}:{line}"
    return _core.Resume(parameters, _quote(f"Goes on at {place}", file, line, mask) if line > 0 else "")


def _break_place(users_offset: int | None, code: CodeType, resumes: list[CodeType]) -> tuple[str, int] | None:
    if users_offset is None:
        return None
    line = next((line for start, end, line in code.co_lines() if start <= users_offset < end), None)
    if resumes and line == code.co_firstlineno:  # Under `-X no_debug_ranges` that offset may be too early.
        return resumes[0].co_filename, resumes[0].co_firstlineno
    return (code.co_filename, line) if line else None


def _quote(place: str, file: str, line: int, mask: Mask) -> str:
    source = mask(linecache.getline(file, line).strip())
    text = inert(f"{place}: {source}" if source else place).encode(errors="backslashreplace").decode()
    room = max(_LONGEST_COMMENT, len(place) + 20)
    return text if len(text) <= room else text[: room - 3] + "..."
