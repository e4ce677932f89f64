"""Differences in the Python around the graphs: what Dynamo runs for a frame, and what it leaves eager."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
import textwrap
import tokenize
from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import NamedTuple

from dynascope.analysis.diff_guards import changed_settings
from dynascope.analysis.difference import Difference, only_in, pair_up
from dynascope.analysis.graphs import without_device_index
from dynascope.analysis.parts import Part
from dynascope.recording.model import HARMLESS_SKIPS, Compilation, Location, SkippedFrame
from dynascope.text.names import RESUME_PREFIX, plain_name, without_serial_number
from dynascope.text.syntax import try_parse

_DEVICE = re.compile(r"\bdevice\([^()]*\)")
_UNSPELT = re.compile(r"# __co_consts\[\d+\] is (.*)")  # A constant that has no literal.


class _Line(NamedTuple):
    compared: str
    shown: str = ""
    location: Location | None = None


def compare_transformed_code(
    function: str, a: Part, old: Compilation, b: Part, new: Compilation, same_source: bool
) -> Iterator[Difference]:
    """What a frame returns, stores and calls beside its graph."""
    if a.recording.log or b.recording.log or not (old.transformed or new.transformed):
        return
    before, after = _transformed_lines(a, old), _transformed_lines(b, new)
    if before is None or after is None:
        yield Difference("unseen", function, "its transformed code could not be read")
    elif _written_by(a, old) != _written_by(b, new):
        if not same_source:
            reason = (
                "its source differs, and the code that two releases put around a graph cannot be compared"
            )
            yield Difference("unseen", function, reason)
    elif change := _first_change(before, after):
        x, y = change
        places = a.places.maybe(x.location), b.places.maybe(y.location)
        yield Difference("code", function, "the code around its graph differs", x.shown, y.shown, *places)
    elif (
        old.transformed
        and new.transformed
        and (values := changed_settings(old.transformed.globals, new.transformed.globals))
    ):
        yield Difference("code", function, "a global that the code around its graph uses differs", *values)
    elif not same_source and any(line.compared.startswith("<code") for line in after):
        yield Difference(
            "unseen", function, "its source differs, and it makes a function that may run eagerly"
        )


def compare_eager_frames(a: Part, b: Part) -> Iterator[Difference]:
    """Frames of the user's that Dynamo gave up on or had no use for. Only their source says what they do."""
    if a.recording.log or b.recording.log:
        return
    frames = [[(skip, lines) for skip in _uncompiled(p) if (lines := _source(p, skip))] for p in (a, b)]
    for old, new in pair_up(
        frames[0],
        frames[1],
        lambda frame: tuple(line.compared for line in frame[1]),
        lambda frame: plain_name(frame[0].name),
    ):
        if old and new:
            if change := _first_change(old[1], new[1]):
                places = a.places.maybe(change[0].location), b.places.maybe(change[1].location)
                yield Difference(
                    "code", plain_name(new[0].name), "code that was not compiled differs", "", "", *places
                )
            elif values := changed_settings(old[0].globals, new[0].globals):
                yield Difference(
                    "code", plain_name(new[0].name), "a global that it reads eagerly differs", *values
                )
        elif (frame := old or new) and frame[0].kind not in HARMLESS_SKIPS:
            place = (a if old else b).places.maybe(frame[0].location)
            sides = (place, None) if old else (None, place)
            yield Difference(
                "code", plain_name(frame[0].name), f"runs eagerly {only_in(old)}", "", "", *sides
            )


def _uncompiled(part: Part) -> list[SkippedFrame]:
    """The skipped frames, and the resume functions that had no tensor or were never reached."""
    recording = part.recording
    known = {(skip.name, skip.location) for skip in recording.skips}
    compiled = {compilation.function for compilation in recording.compilations if compilation.transformed}
    return recording.skips + [
        SkippedFrame(function.name, kind="no_tensors", location=function.location)
        for function in recording.functions
        if function.resume_of
        and function.id not in compiled
        and (function.name, function.location) not in known
    ]


def _first_change(old: list[_Line], new: list[_Line]) -> tuple[_Line, _Line] | None:
    pairs = zip_longest(old, new, fillvalue=_Line(""))
    return next(((x, y) for x, y in pairs if x.compared != y.compared), None)


def _written_by(part: Part, entry: Compilation) -> object:
    recording, is_folded = part.recording, bool(entry.transformed and entry.transformed.verdict)
    return recording.torch_version, recording.python_version.split(".")[:2], is_folded


def _transformed_lines(part: Part, entry: Compilation) -> list[_Line] | None:
    code = entry.transformed
    text = part.dump.read_text(code.file) if code and code.file and not code.error else None
    tree = try_parse(text) if text else None
    if code is None or text is None or tree is None:
        return None
    places = {link.line: link.location for link in code.links}
    statements = [
        each for node in tree.body if isinstance(node, ast.FunctionDef) for each in (node.args, *node.body)
    ]
    shown = [ast.unparse(statement).splitlines() for statement in statements]
    _rename(tree, code.globals)
    lines = [
        _Line(
            _DEVICE.sub(lambda m: without_device_index(m[0]), compared),
            original.strip(),
            places.get(getattr(statement, "lineno", 0)),
        )
        for statement, originals in zip(statements, shown, strict=True)
        for compared, original in zip(ast.unparse(statement).splitlines(), originals, strict=False)
    ]
    unspelt = (re.sub(rf"{RESUME_PREFIX}\S*", RESUME_PREFIX, each) for each in _UNSPELT.findall(text))
    return [*lines, *(_Line(constant, constant) for constant in unspelt)]


def _rename(tree: ast.Module, users_globals: Collection[str]) -> None:
    """Number the local variables, parameters first, and drop the counts from Dynamo's own names."""
    nodes = list(ast.walk(tree))
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    stored = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    names = dict.fromkeys([*(node.arg for node in nodes if isinstance(node, ast.arg)), *stored])
    numbered = {name: f"<{number}>" for number, name in enumerate(names) if name not in shared}
    for node in nodes:
        if isinstance(node, ast.Name):
            is_users = node.id in users_globals or node.id in shared
            node.id = numbered.get(node.id) or (node.id if is_users else without_serial_number(node.id))
        elif isinstance(node, ast.arg):
            node.arg = numbered.get(node.arg, node.arg)
        elif isinstance(node, ast.Constant) and str(node.value).startswith(RESUME_PREFIX):
            node.value = plain_name(str(node.value))  # It ends in a line number.
        elif isinstance(node, ast.Set):
            node.elts.sort(key=lambda item: repr(item.value) if isinstance(item, ast.Constant) else "")


def _source(part: Part, skip: SkippedFrame) -> list[_Line]:
    """The frame's lines, without comments. Empty for a library's, or if the dump has no copy."""
    at = skip.location
    if at is None or not any(s.file == at.file and not s.library for s in part.recording.sources):
        return []
    lines = list(part.dump.source_lines(at.file)[at.line - 1 :])
    known = next((f for f in part.recording.functions if (f.name, f.location) == (skip.name, at)), None)
    if known and (known.resume_of or skip.name.startswith("<")):
        lines = lines[: known.last_line - at.line + 1]
    else:
        try:
            lines = lines[: len(inspect.getblock([f"{line}\n" for line in lines]))]
        except (tokenize.TokenError, SyntaxError):
            lines = lines[:1]
    code = _without_comments(lines)
    return [
        _Line(line, location=Location(at.file, number, at.function))
        for number, line in enumerate(textwrap.dedent("\n".join(code)).split("\n"), at.line)
        if line
    ]


def _without_comments(lines: list[str]) -> list[str]:
    lengths = {}
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # A resume function starts in mid-block.
        for token in tokenize.generate_tokens(iter(f"{line.lstrip()}\n" for line in lines).__next__):
            if token.type == tokenize.COMMENT:
                lengths[token.start[0] - 1] = len(token.string)
    return [line[: len(line) - lengths.get(number, 0)].rstrip() for number, line in enumerate(lines)]
