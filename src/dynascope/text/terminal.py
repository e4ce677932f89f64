"""Lines for a terminal. Whatever came from a dump or a program is shown as text, never obeyed."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TextIO

Line = Sequence[str | tuple[str, str]]
"""Pieces of text, each plain or with a Rich style."""

BLANK: Line = ()
SOURCE_WIDTH = 100
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*m")


def inert(text: str) -> str:
    """`text` with control characters, line ends and direction marks spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c == "\t" else ascii(c)[1:-1] for c in text)


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def contrast(texts: Sequence[str], width: int) -> list[str]:
    """The texts clipped around where they differ. Neighbours that differ never become equal."""
    columns = enumerate(zip(*texts, strict=False))
    shared = next((i for i, column in columns if len(set(column)) > 1), min(map(len, texts)))
    head, context = width // 5, width // 3
    if max(map(len, texts)) > width and shared > head + context + len("..."):
        texts = [f"{text[:head]}...{text[shared - context :]}" for text in texts]
    clipped = [clip(text, width) for text in texts]
    confused = any(a == b and x != y for (a, x), (b, y) in pairwise(zip(clipped, texts, strict=True)))
    return list(texts) if confused else clipped


def one_line(message: str, width: int) -> str:
    """A message of torch's, which may be coloured and run over many lines, in brief."""
    lines = _ESCAPE_SEQUENCE.sub("", message[: 20 * width]).splitlines()
    return clip(" ".join(filter(None, map(str.strip, lines))), width)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(items: Sequence[str], most: int, separator: str = ", ") -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"


def short_time(seconds: float) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if seconds >= s), ("us", 1e-6))
    return f"{seconds / scale:.{0 if seconds >= 100 * scale else 1 if seconds >= 10 * scale else 2}f} {unit}"


def byte_size(count: int) -> str:
    unit, scale = next(
        ((u, s) for u, s in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)) if count >= s), ("", 1)
    )
    return f"{count / scale:.1f} {unit}" if unit else counted(count, "byte")


def heading(text: str) -> Line:
    return [(text, "bold")]


def plain(lines: Iterable[Line]) -> str:
    return "\n".join("".join(text for text, _ in _pieces(line)).rstrip() for line in lines)


def show(lines: Iterable[Line], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"

    def encodable(text: str) -> str:
        return text.encode(encoding, "backslashreplace").decode(encoding)

    if not stream.isatty():
        print(encodable(plain(lines)), file=stream)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for line in lines:
        console.print(Text.assemble(*((encodable(text), style) for text, style in _pieces(line))))


def _pieces(line: Line) -> list[tuple[str, str]]:
    return [(inert(piece), "") if isinstance(piece, str) else (inert(piece[0]), piece[1]) for piece in line]
