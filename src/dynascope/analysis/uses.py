"""What a function does with a guarded value, read from its source. That decides which fixes can work."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import lru_cache

from dynascope.text.literals import blanked

_NEED_A_NUMBER = re.compile(r"math\.\w+|int|float|round|min|max|str|bool")
_STEPS = (ast.BinOp, ast.UnaryOp)


def uses(lines: Sequence[str], line: int, subject: str) -> set[str]:
    """How the function around that line uses `subject`: arithmetic, branch, index, loop, append or other."""
    path = re.findall(r"[^\W\d]\w*", blanked(subject))
    if not (path and 0 < line <= len(lines)):
        return set()
    scope = _scope("\n".join(lines), line) or _scope(_whole(lines[line - 1].strip()), 1)
    nodes = list(ast.walk(scope)) if scope else []
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    found = set()
    for node in nodes:
        is_named = isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load)
        if is_named and getattr(node, "attr" if path[1:] else "id", "") == path[-1]:
            while (
                subject.endswith("]")
                and getattr(parents[node], "value", None) is node
                and isinstance(parents[node], ast.Subscript)
            ):
                node = parents[node]
            found.add(_use(node, parents))
        elif isinstance(node, ast.AugAssign) and ast.unparse(node.target) == subject:
            found.add("arithmetic")
    return found


def _whole(line: str) -> str:
    """A log quotes single lines."""
    return f"{line} pass" if line.partition("  #")[0].endswith(":") and "#" not in line else line


@lru_cache(maxsize=8)
def _parse(text: str) -> ast.AST | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _scope(text: str, line: int) -> ast.AST | None:
    tree = _parse(text)
    functions = (n for n in ast.walk(tree) if isinstance(n, (ast.FunctionDef, ast.Lambda))) if tree else ()
    around = [node for node in functions if node.lineno <= line <= (node.end_lineno or 0)]
    return around[-1] if around else tree


def _use(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> str:
    is_operand = isinstance(parents[node], _STEPS)
    while isinstance(parents[node], _STEPS):
        node = parents[node]
    match parents[node]:
        case ast.Subscript(slice=index) if index is node:
            return "index"
        case ast.For() | ast.comprehension() | ast.Call(func=ast.Name("range" | "enumerate" | "zip")):
            return "loop"
        case ast.Compare() | ast.BoolOp():
            return "branch"
        case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test) if test is node:
            return "branch"
        case ast.Attribute(attr="append"):
            return "append"
        case ast.Call(func=function) if _NEED_A_NUMBER.fullmatch(ast.unparse(function)):
            return "other"
        case ast.AugAssign():
            return "arithmetic"
    return "arithmetic" if is_operand else "other"
