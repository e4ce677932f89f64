"""JSON with comments and trailing commas, as VS Code writes it, edited without touching what is there.

Parsers of this dialect return values and forget positions, and an edit needs the positions.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, NoReturn

MAX_DEPTH = 100
# No text can match one of these in two ways, so a failure never tries them all.
_BLANK = re.compile(r"[\s\ufeff\u200b]+|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_SCALAR = re.compile(r'"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*"|[-+.\w]+')
_NEWLINE = re.compile(r"\r\n|\n|\r")


class JsoncError(ValueError):
    pass


@dataclass
class Value:
    data: Any
    start: int
    end: int
    items: list[Value] = field(default_factory=list)  # Of an array or an object.
    key: str | None = None  # Its name in an object; `start` is then the name's.
    trailing_comma: bool = False


def parse(text: str) -> Value | None:
    """The document's value; None if it holds only blanks and comments."""
    reader = _Reader(text)
    if not reader.peek():
        return None
    value = reader.value(0)
    if reader.peek():
        reader.fail("text follows the end of the document")
    return value


def newline_of(text: str) -> str:
    found = _NEWLINE.search(text)
    return found[0] if found else "\n"


def append(text: str, container: Value, data: object, key: str | None = None) -> str:
    """`text` with `data` as the last item of an array, or under `key` in an object. It only inserts."""
    newline = newline_of(text)
    indented = re.search(r'[\r\n]([ \t]+)"', text)
    step = indented[1] if indented else "    "
    outer = _indent_at(text, container.start)
    last = container.items[-1] if container.items else None
    on_own_line = last is not None and _NEWLINE.search(text, container.start, last.start)
    indent = _indent_at(text, last.start) if last and on_own_line else outer + step

    entry = json.dumps(data, indent=step, ensure_ascii=False)
    entry = re.sub("[\ud800-\udfff\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", entry)
    entry = entry if key is None else f"{json.dumps(key)}: {entry}"
    entry = f"\n{entry}".replace("\n", newline + indent) + ("," if container.trailing_comma else "")

    # After any comment that ends the container, which may be about the item before.
    closer = container.end - 1
    at = len(text[:closer].rstrip())
    if line_end := _NEWLINE.search(text, at, closer):
        at = line_end.start()
    else:
        at, entry = closer, entry + newline + outer
    if last and not container.trailing_comma:
        return f"{text[: last.end]},{text[last.end : at]}{entry}{text[at:]}"
    return text[:at] + entry + text[at:]


def _indent_at(text: str, position: int) -> str:
    line = text[max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def peek(self) -> str:
        """Skip blanks and comments; the next character, or "" at the end."""
        while blank := _BLANK.match(self._text, self._at):
            self._at = blank.end()
        return self._text[self._at : self._at + 1]

    def fail(self, problem: str) -> NoReturn:
        line = len(_NEWLINE.findall(self._text, 0, self._at)) + 1
        if self._text.startswith("/*", self._at):
            problem = "a comment is never closed"
        elif self._at >= len(self._text):
            problem += ", but the file ends"
        elif problem.startswith("expected"):
            problem += f", but found {self._text[self._at : self._at + 20].splitlines()[0]!r}"
        raise JsoncError(f"line {line}: {problem}")

    def value(self, depth: int) -> Value:
        if self.peek() in ("{", "["):
            return self._container(depth + 1)
        found = _SCALAR.match(self._text, self._at)
        if found is None:
            self.fail("expected a value")
        try:
            data = json.loads(found[0], strict=False)
        except ValueError:
            self.fail(f"{found[0][:60]!r} is not a JSON value")
        self._at = found.end()
        return Value(data, found.start(), found.end())

    def _container(self, depth: int) -> Value:
        if depth > MAX_DEPTH:
            self.fail(f"brackets nest more than {MAX_DEPTH} deep")
        is_object = self.peek() == "{"
        closer = "}" if is_object else "]"
        container = Value(None, self._at, 0)
        self._at += 1
        while self.peek() != closer:
            if container.items and not container.trailing_comma:
                self.fail(f"expected ',' or {closer!r}")
            container.items.append(self._member(depth) if is_object else self.value(depth))
            container.trailing_comma = self.peek() == ","
            self._at += container.trailing_comma
        container.end = self._at = self._at + 1
        items = container.items
        container.data = {item.key: item.data for item in items} if is_object else [i.data for i in items]
        return container

    def _member(self, depth: int) -> Value:
        if self.peek() != '"':
            self.fail("expected a name in double quotes")
        name = self.value(depth)
        if self.peek() != ":":
            self.fail("expected ':'")
        self._at += 1
        member = self.value(depth)
        member.key, member.start = name.data, name.start
        return member
