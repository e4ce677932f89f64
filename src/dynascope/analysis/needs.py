"""Reads the user's source around a break: what kind of statement it is, and who needs its result."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dynascope.text.syntax import try_parse

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SIZE = r"(?:len\(.+\)|.+\.(?:shape\[.+\]|size\(.+\)|numel\(\)|nelement\(\)))"
_EMPTINESS = re.compile(
    rf"(?:not )?(?:{_SIZE}(?: (?:[=!]= 0|> 0|<= 0|< 1|>= 1))?|.+\.any\(\)|torch\.any\(.+\))"
)
_LOGGING = re.compile(r"print|(?:.+\.)?(?:debug|info|warn|warning|error|log|write|add_scalar|format)")
_CHANGING = re.compile(r".+\.(?:\w*[^\W_]_|append|extend|update|add|pop|clear|step|backward|register_buffer)")
_READS = {"item", "tolist", "int", "float", "bool", "equal", "allclose"}
_SIZES = {"len", "shape", "size", "numel", "nelement"}


class Use(NamedTuple):
    """Python itself needs something of a tensor's."""

    kind: (
        str  # check, shortcut (a branch on emptiness), branch, effects (one that changes state), loop, text.
    )
    line: int


@lru_cache(maxsize=16)
def _tree(text: str) -> ast.Module | None:
    tree: ast.Module | None = try_parse(text)
    return tree


def _statements(lines: list[str], line: int) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Those of its function before the statement on that line, and those from it on."""
    tree = _tree("\n".join(lines))
    if tree is None:  # A log quotes single lines.
        quoted = lines[line - 1].strip() if 0 < line <= len(lines) else ""
        tree = _tree("\n" * (line - 1) + quoted + (" ..." if quoted.endswith(":") else ""))
    scope: ast.AST | None = tree
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, _FUNCTIONS) and node.lineno < line <= (node.end_lineno or 0):
            scope = node
    statements = [node for node in ast.walk(scope) if isinstance(node, ast.stmt)] if scope else []
    statements.sort(key=lambda node: node.lineno)
    start = max(
        (node.lineno for node in statements if node.lineno <= line <= (node.end_lineno or 0)), default=0
    )
    statements = [node for node in statements if start and node is not scope]
    return [node for node in statements if node.lineno < start], [
        node for node in statements if node.lineno >= start
    ]


def _changes_state(statement: ast.stmt) -> bool:
    return any(
        (isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load))
        or (isinstance(node, ast.Expr) and bool(_CHANGING.fullmatch(_callee(node.value))))
        for node in ast.walk(statement)
    )


def _callee(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _needs(statement: ast.stmt, later: Sequence[ast.stmt] = ()) -> list[tuple[str, ast.AST]]:
    """The expressions that Python must know the value of, with the kind of each use."""
    needs: list[tuple[str, ast.AST]] = []
    if isinstance(statement, ast.Assert):
        return [("check", statement.test)]
    if isinstance(statement, ast.While):
        return [("loop", statement.test)]
    if isinstance(statement, ast.For):
        return [("loop", statement.iter)]
    if isinstance(statement, ast.If):
        last = statement.body[-1]
        kind = "check" if isinstance(last, ast.Raise) else "loop" if isinstance(last, ast.Break) else ""
        if all(map(_only_logs, statement.body)) and not statement.orelse:
            kind = "text"
        kind = kind or _branch(statement.test)
        # After an early return, the rest of the function is the other side.
        rest = [each for each in later if each.lineno > statement.lineno] * isinstance(last, ast.Return)
        if kind == "branch" and any(map(_changes_state, [statement, *rest])):
            kind = "effects"
        return [(kind, statement.test)]
    for node in () if hasattr(statement, "body") else ast.walk(statement):
        if isinstance(node, ast.IfExp):
            needs.append((_branch(node.test), node.test))
        elif isinstance(node, ast.JoinedStr) or _is_logging(node):
            needs.append(("text", node))
        elif _callee(node) == "range":
            needs.append(("loop", node))
    return needs


def _is_logging(node: ast.AST) -> bool:
    name = _callee(node)
    is_logarithm = name.endswith("log") and not re.search("wandb|logg|self.log", name)
    return bool(_LOGGING.fullmatch(name)) and not is_logarithm


def _only_logs(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and _is_logging(statement.value)


def _branch(test: ast.expr) -> str:
    return (
        "shortcut"
        if not isinstance(test, ast.BoolOp) and _EMPTINESS.fullmatch(ast.unparse(test))
        else "branch"
    )


def _words(node: ast.AST) -> set[str]:
    return {getattr(each, "id", None) or getattr(each, "attr", "") for each in ast.walk(node)} - {""}


def use_at(lines: list[str], line: int) -> str:
    """The kind of use that the statement on that line makes; empty if it is not plain."""
    later = _statements(lines, line)[1]
    return next((kind for statement in later[:1] for kind, _ in _needs(statement, later)), "")


def assignment_tested(lines: list[str], line: int) -> int:
    """The only line that assigns the one local variable which that line tests; 0 if it is not so plain."""
    earlier, later = _statements(lines, line)
    tests = [test for statement in later[:1] for _, test in _needs(statement)][:1]
    names = {n.id for test in tests for n in ast.walk(test) if isinstance(n, ast.Name)} - {
        "torch",
        "len",
        "range",
    }
    assigned = [each.lineno for each in earlier if len(names) == 1 and names <= _assigned(each)]
    return assigned[-1] if len(assigned) == 1 else 0


def _assigned(statement: ast.stmt) -> set[str]:
    nodes = ast.walk(statement) if isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign)) else ()
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def first_use(lines: list[str], line: int, *, of_size: bool) -> Use | None:
    """Where Python needs the number read on that line, or the size of the tensor that is made there."""
    statements = _statements(lines, line)[1]
    numbers: set[str] = set()
    tensors: set[str] = set()

    def is_number(node: ast.AST) -> bool:
        sizes = (
            each
            for each in ast.walk(node)
            if (isinstance(each, ast.Attribute) and each.attr in _SIZES) or _callee(each) == "len"
        )
        return bool(_words(node) & numbers) or any(_words(each) & tensors for each in sizes)

    for statement in statements:
        is_first = statement is statements[0]
        for kind, needed in _needs(statement, statements):
            if is_number(needed) or (is_first and _words(needed) & (_SIZES if of_size else _READS)):
                return Use(kind, statement.lineno)
        value, names = getattr(statement, "value", None), _assigned(statement)
        if value is None or not names:
            continue
        if is_first:
            (tensors if of_size and not _words(value) & _SIZES else numbers).update(names)
        elif is_number(value) and _words(value) <= numbers | tensors | _SIZES | {
            "int",
            "float",
            "max",
            "min",
        }:
            numbers |= names
        elif _words(value) & tensors:
            tensors |= names
    return None
