"""Writes one file for each compiled function: its source, guards, transformed code and resume functions."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
import tokenize
from dataclasses import dataclass, field

from dynascope.builder.draft import Draft
from dynascope.builder.headers import as_comment, comment, header
from dynascope.recording.model import Compilation, Function, Guard, Location
from dynascope.text.names import identifier
from dynascope.text.syntax import try_compile, try_parse
from dynascope.text.terminal import inert

_ALWAYS_FRESH = 16  # Past so many entries the file waits until they have grown fourfold, or for the end.
_LOOSER_THAN_AND = (ast.BoolOp, ast.IfExp, ast.Lambda, ast.NamedExpr, ast.Tuple)
_TYPE_NOTE = re.compile(r"(.*\)), (type=.*)")


class _GuardTexts(dict[str, str]):
    """By compilation, since the file is written again for each new entry."""


@dataclass
class Texts:
    """What the full code of a function is assembled from."""

    transformed: dict[str, str] = field(default_factory=dict)  # By compilation.
    resume_source: dict[str, str] = field(default_factory=dict)  # By function.
    resume_names: dict[str, dict[str, None]] = field(default_factory=dict)  # What callers call it.


class _Progress(dict[str, tuple[int, int]]):
    """How many entries each function's family has, and how many of them its file shows."""


def refresh(draft: Draft, entry: Compilation) -> None:
    root, above = draft.functions[entry.function], set()
    while root.resume_of and root.id not in above:
        above.add(root.id)
        root = draft.functions[root.resume_of]
    entries, shown = draft.state(_Progress).get(root.id, (0, 0))
    draft.state(_Progress)[root.id] = entries + 1, shown
    if entries < _ALWAYS_FRESH or entries >= 4 * shown:
        _write(draft, root)


def write_stale(draft: Draft) -> None:
    for root, (entries, shown) in draft.state(_Progress).items():
        if shown < entries:
            _write(draft, draft.functions[root])


def _write(draft: Draft, root: Function) -> None:
    functions, progress = draft.functions, draft.state(_Progress)
    progress[root.id] = progress[root.id][0], progress[root.id][0]
    family, sections = [root], []
    for function in family:  # Grows as resume functions turn up.
        entries = draft.entries[function.id]
        sections.append(_section(draft, function, entries))
        called = dict.fromkeys(resume for entry in entries for resume in entry.resumes)
        family += [functions[resume] for resume in called if functions[resume] not in family]
    assert root.location
    opening = header(
        f"All that torch.compile made of {root.name}: for each cache entry, its guards and the code that "
        "runs if they pass, and the same for each function that resumes after a graph break. In guards, "
        "L holds the call's arguments, G the globals, and ... stands for an address.",
        [Location(root.location.file, line) for line in range(root.location.line, root.last_line + 1)],
        "none; this file is for reading. The __transformed_code_*.py files take them on every backend.",
    )
    name = root.full_code or f"full_code_for_{root.id}.py"
    draft.changing(root).full_code = draft.write(name, opening + "\n\n".join(sections), "full_code").path


def _section(draft: Draft, function: Function, entries: list[Compilation]) -> str:
    texts = draft.state(Texts)
    if function.id in texts.resume_source:
        names = ", ".join(texts.resume_names[function.id])
        title = comment(f"==== {names}: resumes after a graph break. Before compiling, it reads:")
        source = texts.resume_source[function.id]
    else:
        title = comment(f"==== {function.name}, as written:")
        source = _user_source(draft, function)
    parts = [title + source]
    if not entries:
        return parts[0] + "\n\n" + comment("It has no cache entry: it was not reached, or it runs eagerly.")
    dispatch = [
        f"def __dispatch_for_{function.id}(L, G):",
        "    # Dynamo tries the entry that it used last before the others.",
    ]
    for number, entry in enumerate(entries):
        assert entry.transformed
        guard, text = f"__guard_{number}_for_{function.id}", texts.transformed[entry.id]
        parts.append(
            comment(f"---- Cache entry {number} (compilation {entry.id})") + _guards(draft, entry, guard)
        )
        parts.append(_pointers(draft, entry) + text)
        target = re.search(r"(?m)^ *def (__transformed_code_\w+)", text)
        dispatch += [
            f"    if {guard}(L, G):",
            f"        return {target[1] if target else '__transformed_code'}(**L)",
        ]
    dispatch.append("    # No entry fits: Dynamo compiles another or, past its limit, runs the original.")
    dispatch.append(f"    return {_callable_name(function)}(**L)\n")
    return "\n\n".join([*parts, "\n".join(dispatch)])


def _callable_name(function: Function) -> str:
    name = identifier(function.name)
    return name if try_compile(f"{name}()") else f"_{name}"


def _user_source(draft: Draft, function: Function) -> str:
    assert function.location
    lines = [
        f"{line}\n"
        for line in draft.source_lines.get(function.location.file, [])[function.location.line - 1 :]
    ]
    if not lines:
        return "# Its source is not available.\n"
    try:
        block = inspect.getblock(lines)
    except (SyntaxError, tokenize.TokenError):
        block = lines[: function.last_line - function.location.line + 1]
    text = textwrap.dedent("".join(block)).rstrip() + "\n"
    # A lambda's line, or a function that says `nonlocal`, means nothing out of its place.
    whole = text.startswith(("def ", "async def ", "@")) and try_compile(text)
    return text if whole else as_comment(text)


def _pointers(draft: Draft, entry: Compilation) -> str:
    assert entry.transformed
    text = f"# This code on its own: {entry.transformed.file}\n" if entry.transformed.file else ""
    for graph in filter(None, map(draft.graphs.get, entry.graphs)):
        text += f"# {graph.name} is a graph compiled by {inert(graph.backend)}; see {graph.name}.*\n"
        shown = ("captured", "joint", "forward", "backward", "output_code")
        text += "".join(f"#     {stage.file}\n" for stage in graph.stages if stage.kind in shown)
    return text


def _guards(draft: Draft, entry: Compilation, name: str) -> str:
    texts = draft.state(_GuardTexts)
    if entry.id not in texts:
        lines, previous = [], None
        for number, guard in enumerate(entry.guards):
            if number == 0 or guard.location != previous:
                previous = guard.location
                lines.append(f"# {draft.quote(previous) if previous else 'Not from any one line'}")
            lines.append(("and " if number else "") + _condition(guard))
        body = "".join(f"        {line}\n" for line in lines or ["True"])
        texts[entry.id] = f"    return (\n{body}    )\n"
    return f"def {name}(L, G):\n{texts[entry.id]}"


def _condition(guard: Guard) -> str:
    """The guard as an operand of `and`. What torch words in English stays a string."""
    code, note = inert(guard.code), ""
    if match := _TYPE_NOTE.fullmatch(code):
        code, note = match[1], f"  # {match[2]}"
    tree = try_parse(code, "eval")
    if tree is None or try_compile(tree, "eval") is None:
        return f"holds({guard.code!r})"
    return (f"({code})" if isinstance(tree.body, _LOOSER_THAN_AND) else code) + note
