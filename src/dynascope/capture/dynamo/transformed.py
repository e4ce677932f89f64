"""Decompiles each rewritten frame into a file, and maps Dynamo's own instructions onto its lines."""

from __future__ import annotations

import dis
import re
import textwrap
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import dynascope
from dynascope.builder.headers import as_comment, comment, header, try_compile
from dynascope.capture.dynamo.pickles import write_bytecode
from dynascope.capture.observer import Frame, Observer
from dynascope.capture.session import Session
from dynascope.capture.sources import nested_codes
from dynascope.decompiler import source_maps
from dynascope.recording.model import Function, Instruction, LineLink, Location, TransformedCode
from dynascope.text.names import GRAPH_PREFIX, RESUME_PREFIX, identifier


@dataclass
class Texts:
    """What the full code of a function is assembled from."""

    transformed: dict[str, str] = field(default_factory=dict)  # By compilation.
    resume_source: dict[str, str] = field(default_factory=dict)  # By function.
    resume_names: dict[str, dict[str, None]] = field(default_factory=dict)  # What callers call it.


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
    compilation, code, texts = frame.compilation, frame.code, session.shared(Texts)
    function = session.function_for(frame.original)
    name = session.numbered(f"__transformed_code_{{}}_for_{identifier(frame.original.co_name)}")
    rename = _short_names(session, code)
    resumes = _record_resumes(session, frame, function)
    rendered = _render(session, code, name, rename)
    live = frame.runs_later and session.takes_breakpoints and not rendered.error
    opening = _header(frame, function, live)
    transformed = compilation.transformed = TransformedCode(error=rendered.error)
    texts.transformed[compilation.id] = rendered.text
    file = session.write(f"{name}.py", opening + rendered.text, "transformed_code", compilation=compilation)
    transformed.file = file.path

    first_line = opening.count("\n") + rendered.offset + 1
    lines = {offset: first_line - 1 + line for offset, line in rendered.lines.items()}
    transformed.links = _links(session, frame, (opening + rendered.text).split("\n"), lines, resumes)
    transformed.bytecode = _listing(session, code, lines)
    transformed.original_bytecode = _listing(session, frame.original, _line_table(frame.original))
    if session.options.log_bytecode:
        write_bytecode(session, frame, file.path)
    if live:
        path = str(session.root / file.path)
        mapped = source_maps.map_onto_file(code, path, first_line, name=name, rename=rename)
        _add_short_names(mapped, frame.globals, rename)
        frame.code, file.steppable = mapped, True


def _header(frame: Frame, function: Function, live: bool) -> str:
    original = frame.original
    what = f"What Dynamo runs in place of {original.co_name}"
    if original.co_name.startswith(RESUME_PREFIX):
        what += ", which carries on after a graph break"
    breakpoints = "yes, on every backend. What runs is Dynamo's own bytecode, mapped onto these lines."
    if frame.compilation.before_capture:
        breakpoints = "none; it was compiled before the capture. Call torch.compiler.reset() first."
    elif not live:
        breakpoints = "none; no running code points at this file."
    lines = range(original.co_firstlineno, function.last_line + 1)
    return header(
        f"{what}, decompiled (compilation {frame.compilation.id}).",
        [Location(original.co_filename, line) for line in lines],
        breakpoints,
    )


def _short_names(session: Session, code: CodeType) -> dict[str, str]:
    names = (name for inner in nested_codes(code) for name in inner.co_names)
    return {name: short for name in names if (short := session.shorten(name)) != name}


def _render(session: Session, code: CodeType, name: str, rename: dict[str, str]) -> _Rendered:
    try:
        source = source_maps.render(code, name=name, rename=rename)
    except dynascope.DecompilationError as error:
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


def _record_resumes(session: Session, frame: Frame, caller: Function) -> dict[str, str]:
    """Register the resume functions that the frame can call. Returns their ids by the names it shows."""
    code, texts = frame.code, session.shared(Texts)
    values = [(name, frame.globals.get(name)) for name in code.co_names if name.startswith("__resume_at")]
    values += [(c.co_name, c) for c in code.co_consts if isinstance(c, CodeType)]
    resumes = {}
    for name, value in values:
        for resume in _resume_codes(value):
            function, shown = session.function_for(resume), session.shorten(name)
            resumes[shown] = function.id
            texts.resume_names.setdefault(function.id, {})[shown] = None
            if function.id not in frame.compilation.resumes:
                frame.compilation.resumes.append(function.id)
            if function.id not in texts.resume_source and function is not caller:
                function.resume_of = caller.id
                rendered = _render(session, resume, identifier(resume.co_name), _short_names(session, resume))
                texts.resume_source[function.id] = rendered.text
    return resumes


def _resume_codes(value: Any) -> list[CodeType]:
    """A global holds a resume function, its code, or a helper that makes it from its code and cells."""
    found = [getattr(value, "__code__", value)]
    for cell in getattr(value, "__closure__", None) or ():
        with suppress(ValueError):
            found.append(cell.cell_contents)
    return [c for c in found if isinstance(c, CodeType) and c.co_name.startswith(RESUME_PREFIX)][:1]


def _line_table(code: CodeType) -> dict[int, int]:
    return {at: line for start, end, line in code.co_lines() if line for at in range(start, end, 2)}


def _listing(session: Session, code: CodeType, lines: dict[int, int]) -> list[Instruction]:
    try:
        listing = source_maps.listing(code)
    except dynascope.DecompilationError:  # Of a Python that is too new to read; `dis` still can.
        listing = [
            (each.offset, f"{each.opname} {each.argrepr}".strip()) for each in dis.get_instructions(code)
        ]
    return [Instruction(at, session.shorten(text), lines.get(at, 0)) for at, text in listing]


def _links(
    session: Session, frame: Frame, text: list[str], lines: dict[int, int], resumes: dict[str, str]
) -> list[LineLink]:
    # An entry from an earlier capture already points at that capture's file.
    user_lines = _line_table(frame.code) if frame.code.co_filename == frame.original.co_filename else {}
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
    added = [short for name, short in rename.items() if name in scope and short not in scope]
    scope.update({short: scope[name] for name, short in rename.items() if short in added})
    weakref.finalize(code, _remove_names, scope, added)


def _remove_names(scope: dict[str, Any], names: list[str]) -> None:
    for name in names:
        scope.pop(name, None)
