"""Decompiles each rewritten frame into a file, and maps Dynamo's own instructions onto its lines."""

from __future__ import annotations

import dis
import re
import textwrap
import weakref
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from dynascope.builder import events
from dynascope.builder.headers import as_comment, comment
from dynascope.capture.debugger.stepping import line_table
from dynascope.capture.debugger.warning_lines import keep_warnings_at
from dynascope.capture.dynamo.pickles import write_bytecode
from dynascope.capture.observer import Frame, Observer
from dynascope.capture.session import Session
from dynascope.decompiler import DecompilationError, source_maps
from dynascope.recording.model import Instruction, LineLink
from dynascope.text.names import GRAPH_PREFIX, RESUME_PREFIX, identifier
from dynascope.text.signals import tolerating
from dynascope.text.syntax import nested_codes, try_compile


@dataclass
class _Rendered:
    text: str
    offset: int = 0  # How many lines come before the `def`.
    lines: dict[int, int] = field(default_factory=dict)  # Each instruction's line, counted from the `def`.
    error: str = ""


class TransformedFiles(Observer):
    def on_bytecode(self, frame: Frame) -> None:
        record_frame(self.session, frame)


def record_frame(session: Session, frame: Frame) -> None:
    code = frame.code
    name = session.numbered(f"__transformed_code_{{}}_for_{identifier(frame.original.co_name)}")
    rename = _short_names(session, code)
    resumes = _record_resumes(session, frame)
    rendered = _render(session, code, name, rename)
    lines = {offset: rendered.offset + line for offset, line in rendered.lines.items()}
    event = events.CodeTransformed(
        frame.compilation.id,
        name,
        rendered.text,
        rendered.error,
        links=_links(session, frame, rendered.text.split("\n"), lines, resumes),
        bytecode=_listing(session, code, lines),
        original_bytecode=_listing(session, frame.original, line_table(frame.original)),
        steppable=frame.runs_later and session.takes_breakpoints and not rendered.error,
    )
    file = session.emit(event)
    if session.options.log_bytecode:
        write_bytecode(session, frame, file.path)
    if not event.steppable:
        return
    path, first_line = str(session.path_for_debugger(file.path)), file.header_lines + rendered.offset + 1
    try:
        mapped = source_maps.map_onto_file(code, path, first_line, name=name, rename=rename)
    except BaseException:
        session.emit(replace(event, steppable=False))
        raise
    _add_short_names(mapped, frame.globals, rename)
    _keep_warnings(code, mapped, {offset: file.header_lines + line for offset, line in lines.items()})
    frame.code = mapped


def _keep_warnings(code: CodeType, mapped: CodeType, lines: dict[int, int]) -> None:
    reference = weakref.ref(mapped)

    def users_lines() -> dict[int, int]:
        by_line = {lines[offset]: line for offset, line in line_table(code).items() if offset in lines}
        return {at: by_line[line] for at, line in line_table(reference() or code).items() if line in by_line}

    keep_warnings_at(mapped, code.co_filename, users_lines)


def _short_names(session: Session, code: CodeType) -> dict[str, str]:
    names = (name for inner in nested_codes(code) for name in inner.co_names)
    return {name: short for name in names if (short := session.shorten(name)) != name}


def _render(session: Session, code: CodeType, name: str, rename: dict[str, str]) -> _Rendered:
    try:
        source = source_maps.render(code, name=name, rename=rename)
    except DecompilationError as error:
        session.fault(f"decompiling {code.co_name}", error)
        listing = "\n".join(f"{each.offset:4} {each.text}" for each in _listing(session, code, {}))
        text = comment(f"This could not be decompiled ({error}). Its bytecode:") + as_comment(listing)
        return _Rendered(
            text + f"def {name}(*args, **kwargs):\n    raise NotImplementedError\n", error=str(error)
        )
    text = source.text.rstrip("\n") + "\n"
    if code.co_freevars and try_compile(text) is None:
        # `nonlocal` compiles only inside a function that has those variables.
        cells = ", ".join(cell for cell in code.co_freevars if cell.isidentifier())
        return _Rendered(f"def __closure({cells}):\n{textwrap.indent(text, '    ')}", 1, dict(source.lines))
    return _Rendered(text, 0, dict(source.lines))


def _record_resumes(session: Session, frame: Frame) -> dict[str, str]:
    """Register the resume functions that the frame can call. Returns their ids by the names it shows."""
    code = frame.code
    values = [(name, frame.globals.get(name)) for name in code.co_names if name.startswith("__resume_at")]
    values += [(c.co_name, c) for c in code.co_consts if isinstance(c, CodeType)]
    resumes = {}
    for name, value in values:
        for resume in _resume_codes(value):
            function, shown = session.function_for(resume), session.shorten(name)
            resumes[shown] = function.id
            source = ""
            if not function.resume_of:
                source = _render(
                    session, resume, identifier(resume.co_name), _short_names(session, resume)
                ).text
            session.emit(events.ResumeFound(frame.compilation.id, function.id, shown, source))
    return resumes


def _resume_codes(value: Any) -> list[CodeType]:
    """A global holds a resume function, its code, or a helper that makes it from its code and cells."""
    found = [getattr(value, "__code__", value)]
    for cell in getattr(value, "__closure__", None) or ():
        with tolerating(ValueError):
            found.append(cell.cell_contents)
    return [c for c in found if isinstance(c, CodeType) and c.co_name.startswith(RESUME_PREFIX)][:1]


def _listing(session: Session, code: CodeType, lines: dict[int, int]) -> list[Instruction]:
    try:
        listing = source_maps.listing(code)
    except DecompilationError:  # Of a Python that is too new to read; `dis` still can.
        listing = [
            (each.offset, f"{each.opname} {each.argrepr}".strip()) for each in dis.get_instructions(code)
        ]
    return [Instruction(at, session.shorten(text), lines.get(at, 0)) for at, text in listing]


def _links(
    session: Session, frame: Frame, text: list[str], lines: dict[int, int], resumes: dict[str, str]
) -> list[LineLink]:
    # An entry from an earlier capture already points at that capture's file.
    user_lines = line_table(frame.code) if frame.code.co_filename == frame.original.co_filename else {}
    # From the `def` on, since a statement may have no instruction of its own.
    first = min(lines.values(), default=len(text))
    links = {line: LineLink(line) for line in range(first, len(text))}
    for offset, line in lines.items():
        link = links[line]
        if offset in user_lines:
            link.location = session.locate(
                frame.original.co_filename, user_lines[offset], frame.original.co_name
            )
    for link in links.values():
        for word in re.findall(r"\w+", text[link.line - 1]):
            if word.startswith(GRAPH_PREFIX):
                link.graph = word
            link.resume = resumes.get(word, link.resume)
    return [link for link in links.values() if link != LineLink(link.line)]


def _add_short_names(code: CodeType, scope: dict[str, Any], rename: dict[str, str]) -> None:
    """Let a debugger print the names that the file shows, for as long as torch keeps the long ones."""
    added = {short: name for name, short in rename.items() if name in scope and short not in scope}
    scope.update({short: scope[name] for short, name in added.items()})
    weakref.finalize(code, _remove_names, scope, {short: id(scope[short]) for short in added})


def _remove_names(scope: dict[str, Any], added: dict[str, int]) -> None:
    for name, address in added.items():
        if id(scope.get(name)) == address:  # Otherwise the program has taken the name for itself.
            del scope[name]
