"""Reads a cache entry's guards, each with the object that it guards and the user's line that caused it."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from torch._dynamo.source import GlobalStateSource
from torch._guards import GuardsSet, TracingContext

from dynascope.capture.session import Session
from dynascope.capture.sources import TORCH_FOLDER
from dynascope.parsers.guards import SUBJECT, split_comment, without_addresses
from dynascope.recording.model import Guard, Location
from dynascope.recording.stacks import is_torchs

_PLACE = re.compile(r"(.+?):(\d+) in ([^\s,]+)")

_COMPILER = re.compile(r"_dynamo/|_functorch/|_inductor/|_subclasses/|fx/|_guards\.py")


def leaves(manager: Any) -> Iterator[tuple[str, str, str]]:
    """The kind, the subject and torch's verbose text of each condition, in the order of checking."""
    pending = [manager.root]
    while pending:
        node = pending.pop()
        subject = "" if node is manager.root else node.get_source()
        for leaf in node.get_leaf_guards():
            yield from ((type(leaf).__name__, subject, text) for text in leaf.verbose_code_parts())
        children = list(node.get_child_managers())
        if hasattr(node, "get_key_value_managers"):
            pairs = sorted(node.get_key_value_managers().items())
            children[:0] = [child for _, pair in pairs for child in pair if child]
        pending += reversed(children)
    for leaf in manager.root.get_epilogue_lambda_guards():
        for text in leaf.verbose_code_parts():
            subject = SUBJECT.search(text)
            yield "SHAPE_ENV", subject[0] if subject else "", text


class GuardOrigins:
    """Where the user's code stood as each guard was added."""

    def __init__(self) -> None:
        self.guards: dict[int, tuple[Any, Any]] = {}  # Each with its stack, unless torch keeps that.

    def note(self, guard: Any) -> None:
        if id(guard) not in self.guards:
            self.guards[id(guard)] = guard, None if _torch_keeps_stacks() else TracingContext.extract_stack()

    def lines(self) -> Iterator[tuple[Any, Location]]:
        for guard, noted in self.guards.values():
            if stack := guard.user_stack or noted:
                frame = next((f for f in reversed(stack) if not is_torchs(f.filename)), stack[-1])
                yield guard, Location(frame.filename, frame.lineno or 0, frame.name)


@cache
def _torch_keeps_stacks() -> bool:
    """torch 2.8 does so only when it logs guards."""
    probe = GlobalStateSource().make_guard(print)
    inspect.unwrap(GuardsSet.add)(GuardsSet(), probe, collect_debug_stack=False)
    return probe.user_stack is not None


def read_guards(session: Session, manager: Any, origins: GuardOrigins | None = None) -> list[Guard]:
    by_code: dict[str, Location] = {}
    by_subject: dict[str, Location] = {}
    for added, line in origins.lines() if origins else ():
        session.locate(line.file, line.line, line.function)
        by_code.update(dict.fromkeys(map(str, added.code_list or ()), line))
        if added.name:
            by_subject.setdefault(added.name, line)

    guards, seen = [], set()
    comments: dict[str, Location | None] = {}
    for kind, subject, text in leaves(manager):
        code, comment = split_comment(text)
        if code in seen:  # A guard that relates several objects hangs under each of them.
            continue
        seen.add(code)
        if comment not in comments:
            named = place_in(comment, session.sources.files)
            comments[comment] = named and session.locate(named.file, named.line, named.function)
        place = comments[comment]
        if place is None or place.file.startswith(TORCH_FOLDER):
            place = by_code.get(code) or _nearest(by_subject, subject) or place
        if subject and place:
            by_subject.setdefault(subject, place)
        guards.append(Guard(without_addresses(session.shorten(code)), kind, session.shorten(subject), place))
    return guards


def _nearest(by_subject: dict[str, Location], subject: str) -> Location | None:
    """The line of the subject, or of the object that it was read from."""
    if subject not in by_subject and (inner := SUBJECT.search(subject)):
        subject = inner[0]
    while subject and subject not in by_subject:
        subject = subject[: max(subject.rfind("."), subject.rfind("["), 0)]
    return by_subject.get(subject)


def place_in(comment: str, files: Collection[str]) -> Location | None:
    """The user's line in torch's comment on a guard. `files` are names that need not be on disk."""
    for part in f"  {comment}".split("  # ")[1:]:
        match = _PLACE.match(part)
        if match and not _COMPILER.match(match[1]) and (file := _full_name(match[1], files)):
            return Location(file, int(match[2]), match[3])
    return None


def _full_name(short: str, files: Collection[str]) -> str | None:
    """Undo torch's shortening of a file name, which drops the folders shared with torch itself."""
    candidates = _candidates(short)
    known = (name for name in (short, *candidates) if name in files)
    clipped = (name for name in list(files) if name[2:] == short)  # With only "/" shared, it drops too much.
    return next(known, None) or next(clipped, None) or next(filter(os.path.isfile, candidates), None)


@lru_cache(maxsize=1024)
def _candidates(short: str) -> list[str]:
    return [os.path.join(folder, short) for folder in reversed(Path(TORCH_FOLDER, "_").parents)]
