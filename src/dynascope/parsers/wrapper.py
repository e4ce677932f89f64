"""Reads the Python module that Inductor generates: which kernels it defines, and where it calls what."""

from __future__ import annotations

import ast
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import lru_cache

from dynascope.text.syntax import try_parse

_SUFFIXES = {"cpp": "cpp", "cuda": "cu", "cutlass": "cu", "rocm": "hip", "metal": "metal"}
_PYTHON = {"triton", "halide", "pallas", "cutedsl"}
COPY = "aten.copy_"  # The one routine that the wrapper calls as a method, of its destination.


@dataclass(frozen=True)
class Definition:
    language: str
    source: str
    built_alone: bool = False  # A C++ kernel with a shared library to itself.
    line: int = 0

    @property
    def suffix(self) -> str:
        return "py" if self.language in _PYTHON else _SUFFIXES.get(self.language, "txt")


class Wrapper:
    """Line numbers count from the start of `text`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.definitions: dict[str, Definition] = {}
        self._calls: defaultdict[tuple[str, str], deque[range]] = defaultdict(deque)
        self._scan(_statements(text), "")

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

    def _scan(self, statements: list[ast.stmt], function: str) -> None:
        for statement in statements:
            if isinstance(statement, ast.FunctionDef):
                self._scan(statement.body, statement.name)
            elif isinstance(statement, (ast.Assign, ast.Expr)):
                if isinstance(statement.value, ast.Call):
                    self._note(statement, statement.value, function)
            else:
                self._scan([*getattr(statement, "body", ()), *getattr(statement, "orelse", ())], function)

    def _note(self, statement: ast.Assign | ast.Expr, call: ast.Call, function: str) -> None:
        callee = _dotted(call.func)
        if function:
            lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
            callee = COPY if callee.endswith(".copy_") else callee.removesuffix(".run")  # Triton's launch.
            self._calls[function, callee].append(lines)
        elif isinstance(statement, ast.Assign) and callee.startswith("async_compile."):
            constants = (argument.value for argument in call.args if isinstance(argument, ast.Constant))
            source = next((text for text in constants if isinstance(text, str) and "\n" in text), "")
            method = callee.removeprefix("async_compile.")
            is_cpp = method == "cpp_pybinding"
            definition = Definition("cpp" if is_cpp else method, source, is_cpp, statement.lineno)
            self.definitions[_dotted(statement.targets[0])] = definition


@lru_cache(maxsize=2)  # A log's reader and the builder each go through the same text.
def _statements(text: str) -> list[ast.stmt]:
    module = try_parse(text)
    return list(module.body) if module else []


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
