"""Decompiles each rewritten frame into a file, and maps Dynamo's own instructions onto its lines."""

from __future__ import annotations

import dis
import re
import textwrap
import weakref
from dataclasses import replace
from types import CodeType
from typing import Any

from dynascope.builder import events
from dynascope.builder.headers import as_comment, comment
from dynascope.capture.dynamo.pickles import write_bytecode
from dynascope.capture.dynamo.rendering import render_frame
from dynascope.capture.dynamo.resumes import resume_functions
from dynascope.capture.fx.digests import describe_globals
from dynascope.capture.observer import Frame, Observer
from dynascope.capture.session import Session
from dynascope.capture.stepping.places import keep_places
from dynascope.capture.stepping.relocation import line_table
from dynascope.decompiler import DecompilationError, source_maps
from dynascope.recording.model import Instruction, LineLink
from dynascope.text.names import GRAPH_PREFIX, identifier
from dynascope.text.syntax import nested_codes, try_compile


class TransformedFiles(Observer):
    def on_bytecode(self, frame: Frame) -> None:
        record_frame(self.session, frame)


def record_frame(session: Session, frame: Frame) -> None:
    code = frame.code
    if earlier := frame.compilation.transformed:  # Another hook has replaced that code.
        name = earlier.file.partition(".")[0]
    else:
        name = session.numbered(f"__transformed_code_{{}}_for_{identifier(frame.original.co_name)}")
    rename = _short_names(session, code)
    resumes = _record_resumes(session, frame)
    event = events.CodeTransformed(frame.compilation.id, name, "")
    event.original_bytecode = _listing(session, frame.original, line_table(frame.original))
    try:
        shown = render_frame(frame.original, code, frame.globals, name, rename, session.writer.secrets.mask)
    except DecompilationError as error:
        event.text, event.error = _stand_in(session, code, name, error), str(error)
        event.bytecode = _listing(session, code, {})
    else:
        event.text = shown.imports + _compilable(code, shown.source.text)
        before = event.text.count("\n") - shown.source.text.count("\n")
        lines = {offset: before + line for offset, line in shown.source.lines}
        event.verdict, event.standing, event.literal = shown.verdict, shown.standing, shown.literal
        event.links = _links(session, frame, event.text.split("\n"), lines, resumes)
        event.bytecode = _listing(session, code, lines)
        event.steppable = frame.runs_later and session.takes_breakpoints
    event.globals = describe_globals(code, frame.globals)
    file = session.emit(event)
    if session.options.log_bytecode:
        write_bytecode(session, frame, file.path)
    if not event.steppable:
        return
    try:
        mapped = shown.source.map_onto_file(
            str(session.path_for_debugger(file.path)), file.header_lines + before + 1
        )
    except BaseException:
        session.emit(replace(event, steppable=False))
        raise
    _add_short_names(mapped, frame.globals, rename)
    _keep_places(code, mapped, {offset: file.header_lines + line for offset, line in lines.items()})
    frame.code = mapped


def _keep_places(code: CodeType, mapped: CodeType, lines: dict[int, int]) -> None:
    reference = weakref.ref(mapped)

    def users_lines() -> dict[int, int]:
        # Dynamo's own instructions are all on the first line. An instruction on any other is the user's.
        ranked = sorted(line_table(code).items(), key=lambda entry: entry[1] != code.co_firstlineno)
        by_line = {lines[offset]: line for offset, line in ranked if offset in lines}
        return {at: by_line[line] for at, line in line_table(reference() or code).items() if line in by_line}

    keep_places(mapped, code, users_lines)


def _short_names(session: Session, code: CodeType) -> dict[str, str]:
    names = (name for inner in nested_codes(code) for name in inner.co_names)
    return {name: short for name in names if (short := session.shorten(name)) != name}


def _stand_in(session: Session, code: CodeType, name: str, error: DecompilationError) -> str:
    session.fault(f"decompiling {code.co_name}", error)
    listing = "\n".join(f"{each.offset:4} {each.text}" for each in _listing(session, code, {}))
    text = comment(f"This could not be decompiled ({error}). Its bytecode:") + as_comment(listing)
    return text + f"def {name}(*args, **kwargs):\n    raise NotImplementedError\n"


def _compilable(code: CodeType, text: str) -> str:
    """`nonlocal` compiles only inside a function that has those variables."""
    if not code.co_freevars or "nonlocal " not in text or try_compile(text):
        return text
    cells = ", ".join(cell for cell in code.co_freevars if cell.isidentifier())
    return f"def __closure({cells}):\n{textwrap.indent(text, '    ')}"


def _record_resumes(session: Session, frame: Frame) -> dict[str, str]:
    """Register the resume functions that the frame can call. Returns their ids by the names it shows."""
    resumes = {}
    for name, resume in resume_functions(frame.code, frame.globals):
        function, shown = session.function_for(resume), session.shorten(name)
        resumes[shown] = function.id
        source = "" if function.resume_of else _resume_source(session, resume)
        session.emit(events.ResumeFound(frame.compilation.id, function.id, shown, source))
    return resumes


def _resume_source(session: Session, resume: CodeType) -> str:
    name = identifier(resume.co_name)
    try:
        return _compilable(
            resume, source_maps.render(resume, name=name, rename=_short_names(session, resume)).text
        )
    except DecompilationError as error:
        return _stand_in(session, resume, name, error)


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
