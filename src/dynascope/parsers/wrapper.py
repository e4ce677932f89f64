"""Reads the Python module that Inductor generates: which kernels it defines, and where it calls what."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from dynascope.text.literals import blanked
from dynascope.text.syntax import try_parse

_SUFFIXES = {"cpp": "cpp", "cuda": "cu", "cutlass": "cu", "rocm": "hip", "metal": "metal"}
_PYTHON = {"triton", "halide", "pallas", "cutedsl"}
_STATEMENT = re.compile(r" *(?:def (?P<function>\w+)\(|(?:(?P<target>[\w, ()]+) = )?(?P<callee>[\w.]+)\()")
_LONG_STRING = re.compile(r"""(r?)('{3}|"{3})""")
_AFTER_KERNEL = re.compile(r"(\w+ = )?async_compile\.|arg_index|class |def (call|partition_\d+)\(")
COPY = "aten.copy_"  # The one routine that the wrapper calls as a method, of its destination.


@dataclass(frozen=True)
class Definition:
    language: str
    source: str
    built_alone: bool = False  # A C++ kernel with a shared library to itself.
    line: int = 0
    members: tuple[str, ...] = ()  # The kernels among which a multi-kernel chooses.

    @property
    def is_interpretable(self) -> bool:
        """Triton's interpreter cannot run Inductor's templates, nor its form of the user's own kernels."""
        return self.language == "triton" and not re.search(
            r"@triton_heuristics\.(template|user_)", self.source
        )

    @property
    def suffix(self) -> str:
        return "py" if self.language in _PYTHON else _SUFFIXES.get(self.language, "txt")


class Wrapper:
    """Line numbers count from the start of `text`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.definitions: dict[str, Definition] = {}
        self._calls: defaultdict[tuple[str, str], deque[range]] = defaultdict(deque)
        self._scan()

    def take_call(self, function: str, callee: str) -> list[int]:
        """The lines of the next call of `callee` in `function`; none if there are no more."""
        calls = self._calls[function, callee]
        return list(calls.popleft()) if calls else []

    def kernel_calls(self) -> list[tuple[str, str]]:
        """Function and callee of each call of a kernel or a library routine not yet taken, in order."""
        return [(function, callee) for _, function, callee in self.numbered_calls()]

    def numbered_calls(self) -> list[tuple[int, str, str]]:
        """The same, each after its first line."""
        found = [
            (lines.start, function, callee)
            for (function, callee), calls in self._calls.items()
            if callee in self.definitions or callee.startswith(("extern_kernels.", "torch.ops.", "aten."))
            for lines in calls
        ]
        return sorted(found)

    def _scan(self) -> None:
        """Inductor writes a statement to a line. Python's own parser would be most of reading a log."""
        functions: list[tuple[int, str]] = []  # Those around the statement, with their indentation.
        statements = list(_statements(self.text))
        if "\n@triton_heuristics." in self.text:
            self.definitions.update(_inline_kernels(self.text.split("\n"), statements))
        for lines, code, strings in statements:
            indent = len(code) - len(code.lstrip())
            while functions and functions[-1][0] >= indent:
                functions.pop()
            if (match := _STATEMENT.match(code)) is None:
                continue
            callee = match["callee"]
            if callee is None:
                functions.append((indent, match["function"]))
            elif not code.endswith(")"):
                continue
            elif functions:
                callee = COPY if ".copy_(" in code else callee.removesuffix(".run")  # Triton's launch.
                self._calls[functions[-1][1], callee].append(lines)
            elif match["target"] and callee.startswith("async_compile."):
                method = callee.removeprefix("async_compile.")
                is_cpp, source = (
                    method == "cpp_pybinding",
                    next((text for text in strings if "\n" in text), ""),
                )
                named = re.findall(r"\w+", code) if method.endswith("multi_kernel") else ()
                members = tuple(name for name in dict.fromkeys(named) if name in self.definitions)
                language = "cpp" if is_cpp else self.definitions[members[0]].language if members else method
                self.definitions[match["target"]] = Definition(language, source, is_cpp, lines.start, members)


def _inline_kernels(
    text: list[str], statements: list[tuple[range, str, list[str]]]
) -> Iterator[tuple[str, Definition]]:
    """Newer releases define a Triton kernel as plain code, which begins with its own imports."""
    first = last = 0
    name, previous, is_decorated = "", "", False
    for lines, code, _ in [*statements, (range(0), "class ", [])]:
        begins = code == "import os" or (code == "import triton" and not previous.endswith(" cache_dir"))
        if begins or _AFTER_KERNEL.match(code):
            if name:
                yield name, Definition("triton", "\n".join(text[first - 1 : last]) + "\n", line=first)
            name, first = "", lines.start
        if is_decorated and code.startswith("def "):
            name = code[4:].partition("(")[0]
        is_decorated = code.startswith("@triton_heuristics.") or (is_decorated and code.startswith("@"))
        previous, last = code, lines.stop - 1


def _statements(text: str) -> Iterator[tuple[range, str, list[str]]]:
    """Each statement's lines, its code without comments and long strings, and the values of those strings."""
    position, number = 0, 1
    while position < len(text):
        first, code, strings, depth = number, "", [], 0
        while position < len(text):
            end = text.find("\n", position) % (len(text) + 1)
            line = text[position:end]
            opening = _LONG_STRING.search(line) if "'''" in line or '"""' in line else None
            part = line[: opening.start()] if opening else line
            bare = blanked(part) if "'" in part or '"' in part else part
            if "#" in bare:
                bare, opening = bare.partition("#")[0], None
            code += bare
            depth += bare.count("(") - bare.count(")") + bare.count("[") - bare.count("]")
            if opening:
                value, after = _long_string(text, position + opening.end(), opening[2], bool(opening[1]))
                strings.append(value)
                position, number = after, number + text.count("\n", position, after)
                continue
            position, number = end + 1, number + 1
            if depth <= 0:
                break
        if code := code.rstrip():
            yield range(first, max(number, first + 1)), code, strings


def _long_string(text: str, start: int, quotes: str, is_raw: bool) -> tuple[str, int]:
    """The value of the string whose body begins at `start`, and the position after it."""
    end = text.find(quotes, start)
    while end > 0 and text[end - 1] == "\\" and text[end - 2] != "\\":
        end = text.find(quotes, end + 1)
    body = text[start:end] if end >= 0 else text[start:]
    after = start + len(body) + len(quotes)
    if is_raw or "\\" not in body:
        return body, after
    parsed = try_parse(quotes + body + quotes, "eval")
    return str(getattr(parsed and parsed.body, "value", body)), after
