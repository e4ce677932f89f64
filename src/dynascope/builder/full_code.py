"""Writes one file for each compiled function: a map, its source, guards, code and resume functions."""

from __future__ import annotations

import inspect
import re
import textwrap
import tokenize
from dataclasses import dataclass, field

from dynascope.builder.draft import Draft
from dynascope.builder.guard_text import all_guards, guard_function, sort_guards
from dynascope.builder.headers import as_comment, comment, header
from dynascope.recording.labels import continuing, is_wrapper, origin, own_label
from dynascope.recording.model import Compilation, Function, Location, Recompile
from dynascope.text.changes import describe_change
from dynascope.text.names import identifier
from dynascope.text.syntax import try_compile
from dynascope.text.terminal import clip, counted, inert, listed

_ALWAYS_FRESH = 16  # Past so many entries the file waits until they have grown fourfold, or for the end.
_MOST_MAPPED_ENTRIES = 8  # of one function
_MOST_MAP_ROWS = 40
_MOST_REPEATED_GUARDS = 3
_NO_SOURCE = "# Its source is not available.\n"


@dataclass
class Texts:
    """What the full code of a function is assembled from."""

    transformed: dict[str, str] = field(default_factory=dict)  # By compilation.
    resume_source: dict[str, str] = field(default_factory=dict)  # By function.
    resume_names: dict[str, dict[str, None]] = field(default_factory=dict)  # What callers call it.


class _Progress(dict[str, tuple[int, int]]):
    """How many entries each function's family has, and how many of them its file shows."""


class _GuardFiles(dict[str, str]):
    """By compilation. Each is written once."""


@dataclass
class _Piece:
    text: str
    mapped_as: str = ""  # Its row in the map, if it has one.


def refresh(draft: Draft, entry: Compilation) -> None:
    root = origin(draft.functions, draft.functions[entry.function])
    entries, shown = draft.state(_Progress).get(root.id, (0, 0))
    draft.state(_Progress)[root.id] = entries + 1, shown
    if entries < _ALWAYS_FRESH or entries >= 4 * shown:
        _write(draft, root)


def write_stale(draft: Draft) -> None:
    for root, (entries, shown) in draft.state(_Progress).items():
        if shown < entries:
            _write(draft, draft.functions[root])


def title(draft: Draft, function: Function) -> str:
    first = origin(draft.functions, function)
    return own_label(function) if first is function else continuing(own_label(first), function)


def _write(draft: Draft, root: Function) -> None:
    progress = draft.state(_Progress)
    progress[root.id] = progress[root.id][0], progress[root.id][0]
    name = root.full_code or f"full_code_for_{root.id}.py"
    draft.changing(root).full_code = draft.write(name, _text(draft, root), "full_code").path


def _text(draft: Draft, root: Function) -> str:
    recompiles = {recompile.compilation: recompile for recompile in draft.recording.recompiles}
    family, pieces = [root.id], list[_Piece]()
    for id in family:  # Grows as resume functions turn up.
        entries = draft.entries[id]
        pieces += _section(draft, draft.functions[id], entries, recompiles)
        family += dict.fromkeys(
            resume for entry in entries for resume in entry.resumes if resume not in family
        )
    start = root.location
    opening = header(
        f"All that torch.compile made of {title(draft, root)}: for each cache entry, its guards and the code "
        "that runs if they pass, and the same for each function that resumes after a graph break. In guards, "
        "L holds the call's arguments, G the globals, and ... stands for an address.",
        [Location(start.file, line) for line in range(start.line, root.last_line + 1)] if start else [],
        "none; this file is for reading. The __transformed_code_*.py files take them on every backend.",
    )
    return opening + _map(pieces, opening.count("\n")) + "\n\n".join(piece.text for piece in pieces)


def _map(pieces: list[_Piece], lines_above: int) -> str:
    rows, line = [], 1
    for piece in pieces:
        if piece.mapped_as:
            rows.append((line, piece.mapped_as))
        line += piece.text.count("\n") + 2
    more = [f"#        and {len(rows) - _MOST_MAP_ROWS} more\n"] * (len(rows) > _MOST_MAP_ROWS)
    del rows[_MOST_MAP_ROWS:]
    shift = lines_above + len(rows) + len(more) + 2
    lines = [f"# {line + shift:5}  {clip(inert(text), 140)}\n" for line, text in rows]
    return "".join(["#  Line  What starts there\n", *lines, *more, "\n"])


def _section(
    draft: Draft, function: Function, entries: list[Compilation], recompiles: dict[str, Recompile]
) -> list[_Piece]:
    opening = _source(draft, function)
    if not entries:
        opening.text += "\n\n" + comment("It has no cache entry: it was not reached, or it runs eagerly.")
        opening.mapped_as += ": not compiled"
        return [opening]
    if len(entries) > _MOST_MAPPED_ENTRIES:
        opening.mapped_as += f": {len(entries)} cache entries, of which the first are"
    causes = [recompiles[entry.id] for entry in entries if entry.id in recompiles]
    guards = sort_guards(entries, {failure.guard for cause in causes for failure in cause.failures})
    is_worth_sharing = (len(entries) - 1) * len(guards.shared) > _MOST_REPEATED_GUARDS
    shared = f"__shared_guards_for_{function.id}" if is_worth_sharing else ""
    pieces = [opening]
    dispatch = [
        f"def __dispatch_for_{function.id}(L, G):",
        "    # Dynamo tries the entry that it used last before the others.",
    ]
    for number, entry in enumerate(entries):
        own = guards.telling[entry.id] + ([] if shared else guards.shared)
        then = [f"{shared}(L, G)"] if shared else []
        if folded := len(entry.guards) - len(guards.telling[entry.id]) - len(guards.shared):
            file = _guard_file(draft, function, number, entry)
            then.append(f"__routine_guards(L, G)  # {folded} more, in {inert(file)}")
        name = f"__guard_{number}_for_{function.id}"
        summary = _summary(function, entry, recompiles.get(entry.id))
        heading = comment(f"---- Cache entry {number} (compilation {entry.id})") + comment(f"It {summary}.")
        row = f"    cache entry {number}: {summary}" if number < _MOST_MAPPED_ENTRIES else ""
        pieces.append(_Piece(heading + guard_function(name, own, draft.quote, then), row))
        text = draft.state(Texts).transformed.get(entry.id, "# Its rewritten code was not recorded.\n")
        pieces.append(_Piece(_pointers(draft, entry) + text))
        target = re.search(r"(?m)^ *def (__transformed_code_\w+)", text)
        dispatch += [
            f"    if {name}(L, G):",
            f"        return {target[1] if target else '__transformed_code'}(**L)",
        ]
    if shared:
        text = comment("---- What all these entries need") + guard_function(
            shared, guards.shared, draft.quote
        )
        pieces.append(_Piece(text, f"    {counted(len(guards.shared), 'guard')} that they share"))
    dispatch.append("    # No entry fits: Dynamo compiles another or, past its limit, runs the original.")
    dispatch.append(f"    return {_callable_name(function)}(**L)\n")
    return [*pieces, _Piece("\n".join(dispatch))]


def _source(draft: Draft, function: Function) -> _Piece:
    texts, name = draft.state(Texts), title(draft, function)
    if function.id in texts.resume_source:
        name += f", called as {listed(list(texts.resume_names.get(function.id, [function.name])), 3)}"
        heading = comment(f"==== {name}: resumes after a graph break. Before compiling, it reads:")
        return _Piece(heading + texts.resume_source[function.id], name)
    if is_wrapper(function):
        name = f"{function.name}, the wrapper around {name}"
    return _Piece(comment(f"==== {name}, as written:") + _user_source(draft, function), name)


def _summary(function: Function, entry: Compilation, recompile: Recompile | None) -> str:
    parts = [f"serves {entry.label}"] if entry.label not in ("", function.label) else []
    parts.append(f"runs {listed(entry.graphs, 2)}" if entry.graphs else "has no graph")
    if entry.resumes:
        parts.append("breaks")
    if recompile and recompile.failures:
        first = recompile.failures[0]
        cause = describe_change(first.kind, first.subject, [first.old, first.new], first.guard)
        parts.append(f"was made because {cause}")
    return ", ".join(parts)


def _guard_file(draft: Draft, function: Function, number: int, entry: Compilation) -> str:
    files = draft.state(_GuardFiles)
    if entry.id not in files:
        text = all_guards(
            f"cache entry {number} of {entry.label or title(draft, function)}", entry, draft.quote
        )
        name = f"guards/{function.id}.{number}.txt"
        files[entry.id] = draft.write(name, text, "guards", compilation=entry.id).path
    return files[entry.id]


def _callable_name(function: Function) -> str:
    name = identifier(function.name)
    return name if try_compile(f"{name}()") else f"_{name}"


def _user_source(draft: Draft, function: Function) -> str:
    if function.location is None:
        return _NO_SOURCE
    lines = [
        f"{line}\n"
        for line in draft.source_lines.get(function.location.file, [])[function.location.line - 1 :]
    ]
    if not lines:
        return _NO_SOURCE
    try:
        block = inspect.getblock(lines)
    except (SyntaxError, tokenize.TokenError):
        block = lines[: function.last_line - function.location.line + 1]
    text = textwrap.dedent("".join(block)).rstrip() + "\n"
    # A lambda's line, or a function that says `nonlocal`, means nothing out of its place.
    whole = text.startswith(("def ", "async def ", "@")) and try_compile(text)
    return text if whole else as_comment(text)


def _pointers(draft: Draft, entry: Compilation) -> str:
    file = entry.transformed.file if entry.transformed else ""
    text = f"# This code on its own: {file}\n" if file else ""
    for graph in filter(None, map(draft.graphs.get, entry.graphs)):
        text += f"# {graph.name} is a graph compiled by {inert(graph.backend)}; see {graph.name}.*\n"
        shown = ("captured", "joint", "forward", "backward", "output_code")
        text += "".join(f"#     {stage.file}\n" for stage in graph.stages if stage.kind in shown)
    return text
