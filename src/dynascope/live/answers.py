"""`dynascope.why(fn, ...)`: which cache entry a call would take, asked of the live function."""

from __future__ import annotations

import html
import linecache
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dynascope.analysis.recompile_advice import Advice, describe_failure
from dynascope.recording.model import GuardFailure
from dynascope.text.changes import short_guard
from dynascope.text.terminal import SOURCE_WIDTH, Line, clip, inert, listed, plain
from dynascope.torch_internals.presence import require_torch

_SHOWN = 4
_MISSES = {
    "compile": "this call would recompile",
    "eager": "under the present stance this call would run eagerly",
    "error": "this call would raise, as recompiling is forbidden",
    "limit": "the recompile limit is reached, so this call would not be compiled",
}


@dataclass(frozen=True)
class Entry:
    id: str  # torch's compile id, such as "0/1".
    failures: list[GuardFailure]  # Empty if no guard is known to reject the call.
    unread: tuple[str, ...] = ()  # With no failure: the guarded values that only your own code could give.


@dataclass(frozen=True, repr=False)
class Answer:
    """Print it, or leave it last in a notebook cell. It keeps no argument alive."""

    function: str
    taken: (
        str | None
    )  # The id of the entry that the call would take, unless what it left `unread` has changed.
    entries: list[Entry]  # In the order that torch tries them.
    verdict: str
    notes: list[str]
    _advice: tuple[str, Advice] | None = None  # With the id of the entry that the call was meant for.

    def __repr__(self) -> str:
        return plain(self._lines())

    def _repr_html_(self) -> str:
        def piece(text: str, style: str) -> str:
            escaped = html.escape(inert(text))
            tag = {"bold": "strong", "code": "code"}.get(style)
            return f"<{tag}>{escaped}</{tag}>" if tag else escaped

        rows = []
        for line in self._lines():
            indent = len(line[0]) if isinstance(line[0], str) and line[0].isspace() else 0
            text = "".join(piece(p, "") if isinstance(p, str) else piece(*p) for p in line)
            rows.append(f'<div style="margin-left:{indent * 0.6:g}em">{text}</div>')
        # The classes keep Jupyter from typesetting dollar signs in the user's text.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</div>'

    def _lines(self) -> list[Line]:
        lines: list[Line] = [[(f"{self.function}: {self.verdict}", "bold")]]
        for entry in self.entries:
            if not entry.failures:
                said = "accepts it" if self.taken in (None, entry.id) else "would accept it too"
                said = "passes the guards that could be tried" if entry.unread else said
                lines.append(["  ", f"entry {entry.id} {said}"])
                if entry.unread:
                    unread = clip(listed(entry.unread, _SHOWN), 400)
                    lines.append(["      ", "not read, as that would run your code: ", (unread, "code")])
                continue
            first, *others = entry.failures
            lines.append(["  ", f"entry {entry.id} rejects it: ", (describe_failure(first), "bold")])
            if at := first.location:
                source = clip(linecache.getline(at.file, at.line).strip(), SOURCE_WIDTH)
                lines.append(["      ", f"{os.path.basename(at.file)}:{at.line}  ", (source, "code")])
            lines.append(["      ", "guard: ", (clip(short_guard(first.guard), 200), "code")])
            lines += [["      ", f"also: {describe_failure(other)}"] for other in others[:_SHOWN]]
            if len(others) > _SHOWN:
                lines.append(["      ", f"and {len(others) - _SHOWN} more"])
            if self._advice and self._advice[0] == entry.id:
                advice = self._advice[1]
                lines.append(["      ", f"{'normal' if advice.normal else 'why'}: {advice.explanation}"])
                lines += [["      ", f"fix: {advice.remedy}"]] if advice.remedy else []
        return [*lines, *(["  ", note] for note in self.notes)]


def why(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Answer:
    """Say which cache entry `fn(*args, **kwargs)` would take, or why each one rejects it.

    `fn` is a function, method or module, as compiled or the original. Nothing is compiled or run, and global
    settings such as grad mode count as they are now. A guarded value that only a property, a `__getattr__` or
    the like could give is not read, and the answer says so.
    """
    require_torch("dynascope.why")
    from dynascope.live import evidence, targets

    target = targets.resolve(fn)
    scope = target.scope(args, kwargs)
    cached = target.entries
    outcomes = [target.check(entry, scope) for entry in cached]
    entries = [
        Entry(str(raw.compile_id), o.failures, o.unread) for raw, o in zip(cached, outcomes, strict=True)
    ]
    accepting = [(entry, raw) for entry, raw in zip(entries, cached, strict=True) if not entry.failures]
    taken, advice, notes = None, None, list(target.caveats)
    if targets.is_forced_eager():
        verdict = _MISSES["eager"]
    elif accepting:
        taken = accepting[0][0].id
        verdict = f"this call would take cache entry {taken}"
        if accepting[0][0].unread:
            verdict += ", unless a value that was not read has changed"
        if any(name.startswith("__resume_at") for name in accepting[0][1].code.co_names):
            notes.append(
                "That entry ends at a graph break; the code after it has guards that were not tried."
            )
    elif entries:
        verdict = f"no cache entry fits; {_MISSES[targets.on_miss(target)]}"
        advice = evidence.advise_on(target, scope, outcomes)
    else:
        verdict = "there is no cache entry: it has not been compiled yet, or Dynamo skipped it"
    return Answer(target.name, taken, entries, verdict, notes, advice)
