"""The text of a frame that Dynamo has rewritten: the readable one if it is proven, or else the literal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from dynascope import _core
from dynascope.capture.dynamo.facts import current_tracing, gather_facts
from dynascope.capture.dynamo.resumes import tie_to_lines
from dynascope.decompiler.api import read_code, require_whole
from dynascope.decompiler.proof import prove
from dynascope.decompiler.source_maps import Source

_COLUMNS = 110


@dataclass
class FrameText:
    source: Source  # One `def`.
    imports: str = ""  # What comes before it.
    verdict: str = ""  # On the readable text: "proven", or "not proven: " and why.
    literal: str = ""  # Unless `source` is that.

    @property
    def standing(self) -> str:
        """For a header: which text this is, and how far to trust it."""
        if not self.literal:
            return f"This is the literal text, since the readable one is {self.verdict}."
        has_marks = any(name.startswith("record_pregraph_bytecode") for name in self.source.code.co_names)
        return "Proven to do what the bytecode does" + (
            "; the profiler's marks are left out." if has_marks else "."
        )


def render_frame(
    original: CodeType,
    code: CodeType,
    scope: Mapping[str, Any],
    name: str = "",
    rename: Mapping[str, str] | None = None,
    mask: Callable[[str], str] = str,
) -> FrameText:
    """`code` takes the place of `original`, with the globals `scope`. Raises DecompilationError.

    The text says most when this is called from a bytecode hook, while the frame's variables are at hand.
    `mask` hides secrets in the user's lines, before a comment quotes a part of one.
    """
    native, rename = read_code(code), rename or {}
    frame = _core.RewrittenFrame(native, name, list(rename.items()), _encodable(original.co_varnames))
    literal = Source(code, native, require_whole(frame.literal))
    facts, values = gather_facts(frame, code, scope, current_tracing(original), rename)
    tie_to_lines(facts, frame.users_offset, code, scope, mask)
    folded = frame.fold(facts)
    if folded is None:
        return FrameText(literal, "", "not proven: the code is too large or nests too deeply to be folded")
    statements = facts.imports
    imports = _import_block([statements[name] for name in folded.imports])
    shown = {name: values[name] for name in folded.imports if name not in scope}
    source = Source(code, native, folded.source, shown)
    proof = prove(code, imports + source.text, facts)
    if not proof:
        return FrameText(literal, "", str(proof))
    return FrameText(source, imports, str(proof), literal.text)


def _encodable(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.isidentifier()]


def _import_block(statements: list[str]) -> str:
    lines: list[str] = []
    for statement in sorted(statements, key=lambda each: (each.startswith("from "), each)):
        start, _, name = statement.rpartition(" ")
        joins = lines and start.startswith("from ") and lines[-1].startswith(f"{start} ")
        if joins and len(lines[-1]) + len(name) + 2 <= _COLUMNS:
            lines[-1] += f", {name}"
        else:
            lines.append(statement)
    return "".join(f"{line}\n" for line in lines) + "\n\n" * bool(lines)
