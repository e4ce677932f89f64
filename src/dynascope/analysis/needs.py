"""Reads the user's source around a break: what kind of statement it is, and who needs its result."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from dynascope.analysis.statements import Need, assigned, called, callee, names, scope_at

_READS = {"item", "tolist", "int", "float", "bool", "equal", "allclose"}
_SIZES = {"shape", "size", "numel", "nelement"}
_ARITHMETIC = {"int", "float", "max", "min", "abs", "len"}
# A size that depends on data does not outlive these.
_REDUCING = re.compile(
    r"(?:arg|a|nan)?(?:sum|mean|median|max|min)|prod|std|var|norm|any|all|topk|index_add_?"
)
_TAKES_SYMBOLS = re.compile(r"(?:torch|F|nn)\..+|(?!(?:self|math|np|numpy|random)\.).+\.\w+")


class Use(NamedTuple):
    """Python itself needs something of a tensor's."""

    kind: str  # As in `Need`; or unknown, if it is an index or goes to a function that may need it.
    line: int


def use_at(lines: Sequence[str], line: int, *, tests_emptiness: bool = False) -> str:
    """The kind of use that the statement on that line makes; empty if it is not plain."""
    scope = scope_at(lines, line)
    needs = (need for each in scope.later[:1] for need in scope.needs(each, tests_emptiness=tests_emptiness))
    return next((need.kind for need in needs), "")


def assignment_tested(lines: Sequence[str], line: int) -> int:
    """The only line that assigns the one local variable which that line tests; 0 if it is not so plain."""
    scope = scope_at(lines, line)
    tests = [need.expression for each in scope.later[:1] for need in scope.needs(each)][:1]
    tested = {name for test in tests for name in names(test)} - {"torch", "len", "range"}
    found = [each.lineno for each in scope.earlier if len(tested) == 1 and tested <= assigned(each)]
    return found[0] if len(found) == 1 else 0


def first_use(lines: Sequence[str], line: int, *, of_size: bool) -> Use | None:
    """Where Python needs the number read on that line, or the size of the tensor that is made there."""
    scope, flow, unsure = scope_at(lines, line), _Flow(), None
    for statement in scope.later:
        is_first = statement is scope.later[0]
        for need in scope.needs(statement):
            reads = _reads_a_size(need.expression) if of_size else _READS & {*called([need.expression])}
            if flow.is_needed(need) or (is_first and reads and not need.iterates):
                return Use(need.kind, statement.lineno)
        if not unsure and not hasattr(statement, "body") and flow.escapes(statement):
            unsure = Use("unknown", statement.lineno)
        if (value := getattr(statement, "value", None)) is None:
            continue
        if not is_first:
            flow.assign(assigned(statement), value, keeps_old=isinstance(statement, ast.AugAssign))
        elif of_size and not _reads_a_size(value):
            flow.tensors |= assigned(statement)
        elif not callee(value) or callee(value).rpartition(".")[2] in _READS | _SIZES | _ARITHMETIC:
            flow.numbers |= assigned(statement)  # Otherwise the number only went into an operator.
    return unsure


def _reads_a_size(node: ast.AST) -> list[ast.AST]:
    return [
        each
        for each in ast.walk(node)
        if (isinstance(each, ast.Attribute) and each.attr in _SIZES) or callee(each) == "len"
    ]


class _Flow:
    """The variables that hold the unknown number, and the tensors that have it for a size."""

    def __init__(self) -> None:
        self.numbers: set[str] = set()
        self.tensors: set[str] = set()

    def has_number(self, node: ast.AST) -> bool:
        return bool(names(node) & self.numbers) or any(
            names(each) & self.tensors for each in _reads_a_size(node)
        )

    def is_needed(self, need: Need) -> bool:
        return (
            bool(names(need.expression) & self.tensors) if need.iterates else self.has_number(need.expression)
        )

    def escapes(self, statement: ast.stmt) -> bool:
        for node in ast.walk(statement):
            if isinstance(node, ast.Subscript) and self._is_number(node.slice):
                return True
            if isinstance(node, ast.Call) and any(map(self._is_number, node.args)):
                name = callee(node)
                if name not in _ARITHMETIC and not _TAKES_SYMBOLS.fullmatch(name):
                    return True
        return False

    def assign(self, targets: set[str], value: ast.expr, *, keeps_old: bool) -> None:
        is_number = self._is_number(value)
        is_tensor = names(value) & self.tensors and not any(map(_REDUCING.fullmatch, called([value])))
        if not keeps_old:
            self.numbers -= targets
            self.tensors -= targets
        if is_number:
            self.numbers |= targets
        elif is_tensor:
            self.tensors |= targets

    def _is_number(self, node: ast.AST) -> bool:
        sized = {name for each in _reads_a_size(node) for name in names(each)}
        is_whole = not isinstance(node, (ast.Slice, ast.Tuple))
        return is_whole and self.has_number(node) and names(node) <= self.numbers | sized | _ARITHMETIC
