"""The user's statements around a line, and what each needs Python to know of a tensor."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from dynascope.text.syntax import try_parse

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.While)
_SIZE = r"(?:len\(.+\)|.+\.(?:shape\[.+\]|size\(.+\)|numel\(\)|nelement\(\)))"
_EMPTINESS = re.compile(rf"(?:not )?{_SIZE}(?: (?:[=!]= 0|> 0|<= 0|< 1|>= 1))?")
_ANY = re.compile(r"(?:not )?(?:(\w+)\.any\(\)|torch\.any\((\w+)\))")
_LOGGING = re.compile(r"print|(?:.+\.)?(?:debug|info|warn|warning|error|log|write|add_scalar|format)")
# These raise or give NaN when there is no element.
_NEEDS_ELEMENTS = re.compile(
    r"(?:arg|a|nan)?(?:mean|median|max|min)|mode|std|var|quantile|topk|multinomial|item|.*(?:loss|entropy|criterion).*"
)
_RESIZING = re.compile(r"cat|concat|stack|pad|narrow|interpolate|repeat|view|reshape|flatten|(?:un)?squeeze")
_ZERO = re.compile(r"0|0\.0|.*zeros(?:_like)?\(.*\)|.* \* 0(?:\.0)?")


@dataclass(frozen=True)
class Need:
    """Python itself needs the value of an expression."""

    # check (it raises), shortcut (it skips work on an empty tensor), select (between two tensors of one
    # shape), branch (any other), loop, or text.
    kind: str
    expression: ast.AST
    iterates: bool = False  # Whether it needs only the expression's length.


@dataclass(frozen=True)
class Scope:
    """A function's statements in order, cut at the one on some line."""

    earlier: Sequence[ast.stmt] = ()
    later: Sequence[ast.stmt] = ()

    def needs(self, statement: ast.stmt, *, tests_emptiness: bool = False) -> list[Need]:
        """`tests_emptiness` is for a branch that torch has shown to do so, whatever its text."""
        if isinstance(statement, ast.Assert):
            return [Need("branch" if self._is_tried(statement) else "check", statement.test)]
        if isinstance(statement, ast.While):
            return [Need("loop", statement.test)]
        if isinstance(statement, ast.For):
            return [_iterating(statement.iter)]
        if isinstance(statement, ast.If):
            return [Need(self._if(statement, tests_emptiness), statement.test)]
        needs = []
        for node in () if hasattr(statement, "body") else ast.walk(statement):
            if isinstance(node, ast.IfExp):
                sides = [node.body, node.orelse]
                is_shortcut = _is_shortcut(node.test, sides, tests_emptiness)
                kind = "shortcut" if is_shortcut else "select" if all(map(_is_alike, sides)) else "branch"
                needs.append(Need(kind, node.test))
            elif isinstance(node, ast.JoinedStr) or _is_logging(node):
                needs.append(Need("text", node))
            elif callee(node) == "range":
                needs.append(Need("loop", node))
            elif isinstance(node, ast.comprehension):
                needs.append(_iterating(node.iter))
        return needs

    def _if(self, statement: ast.If, tests_emptiness: bool) -> str:
        last = statement.body[-1]
        if isinstance(last, ast.Raise):
            return "branch" if self._is_tried(statement) else "check"
        if isinstance(last, ast.Break):
            return "loop"
        if all(isinstance(each, ast.Expr) and _is_logging(each.value) for each in statement.body):
            return "branch" if statement.orelse else "text"
        # After a jump, what follows is the other side.
        rest = self._after(statement) if isinstance(last, (ast.Return, ast.Continue)) else []
        skips = len(statement.body) == 1 and _does_nothing(last)
        work = [*statement.orelse, *rest] if skips else statement.body * (not statement.orelse and not rest)
        if work and _is_shortcut(statement.test, work, tests_emptiness):
            return "shortcut"
        sides = [*statement.body, *statement.orelse, *rest]
        return "select" if all(map(self._only_computes, sides)) else "branch"

    def _around(self, statement: ast.stmt) -> list[ast.stmt]:
        return [each for each in self._all() if each.lineno < statement.lineno <= (each.end_lineno or 0)]

    def _all(self) -> list[ast.stmt]:
        return [*self.earlier, *self.later]

    def _is_tried(self, statement: ast.stmt) -> bool:
        return any(isinstance(each, ast.Try) and each.handlers for each in self._around(statement))

    def _after(self, statement: ast.If) -> list[ast.stmt]:
        loops = [each for each in self._around(statement) if isinstance(each, _LOOPS)]
        end = loops[-1].end_lineno if loops and isinstance(statement.body[-1], ast.Continue) else None
        start = statement.end_lineno or statement.lineno
        return [each for each in self.later if start < each.lineno <= (end or each.lineno)]

    def _only_computes(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Expr):
            return isinstance(statement.value, ast.Constant)  # It stands for the lines that a log lacks.
        if isinstance(statement, ast.Return):
            return statement.value is not None and _is_alike(statement.value)
        if not isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
            return isinstance(statement, (ast.Pass, ast.Continue))
        shared = (each.names for each in self._all() if isinstance(each, (ast.Global, ast.Nonlocal)))
        stores = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
        return (
            not any(isinstance(node, (ast.Attribute, ast.Subscript)) for node in stores)
            and not any(assigned(statement).intersection(each) for each in shared)
            and (statement.value is None or _is_alike(statement.value))
        )


@lru_cache(maxsize=16)
def _tree(text: str) -> ast.Module | None:
    tree: ast.Module | None = try_parse(text)
    return tree


def scope_at(lines: Sequence[str], line: int) -> Scope:
    tree = _tree("\n".join(lines))
    if tree is None:  # A log quotes single lines.
        quoted = lines[line - 1].strip() if 0 < line <= len(lines) else ""
        tree = _tree("\n" * (line - 1) + quoted + (" ..." if quoted.endswith(":") else ""))
    function: ast.AST | None = tree
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, _FUNCTIONS) and node.lineno < line <= (node.end_lineno or 0):
            function = node
    found = [node for node in ast.walk(function) if isinstance(node, ast.stmt)] if function else []
    start = max((node.lineno for node in found if node.lineno <= line <= (node.end_lineno or 0)), default=0)
    found = sorted((node for node in found if start and node is not function), key=lambda node: node.lineno)
    return Scope([n for n in found if n.lineno < start], [n for n in found if n.lineno >= start])


def callee(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def assigned(statement: ast.stmt) -> set[str]:
    nodes = ast.walk(statement) if isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign)) else ()
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def called(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """The last name of each function or method."""
    calls = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call))
    return (callee(call).rpartition(".")[2] for call in calls)


def _iterating(items: ast.expr) -> Need:
    return Need("loop", items, iterates="range" not in called([items]))


def _is_logging(node: ast.AST) -> bool:
    name = callee(node)
    is_logarithm = name.endswith("log") and not re.search("wandb|logg|self.log", name)
    return bool(_LOGGING.fullmatch(name)) and not is_logarithm


def _does_nothing(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Return):
        return value is not None and (
            isinstance(value, ast.Name) or bool(_ZERO.fullmatch(ast.unparse(value)))
        )
    return isinstance(statement, (ast.Continue, ast.Pass))


def _is_shortcut(test: ast.expr, work: Sequence[ast.AST], tests_emptiness: bool) -> bool:
    """Whether the test only spares `work` an empty selection, which it could take."""
    text, nodes = ast.unparse(test), [node for each in work for node in ast.walk(each)]
    if mask := _ANY.fullmatch(text):
        indices = (node.slice for node in nodes if isinstance(node, ast.Subscript))
        tests_emptiness = any(names(index) & {*mask.groups()} for index in indices)
    elif _EMPTINESS.fullmatch(text) and not isinstance(test, ast.BoolOp):
        tests_emptiness = True
    divides = any(isinstance(node, (ast.Div, ast.FloorDiv)) for node in nodes)
    takes_one = any(isinstance(node, ast.Subscript) and _is_item(node) for node in nodes)
    return tests_emptiness and not (divides or takes_one or any(map(_NEEDS_ELEMENTS.fullmatch, called(work))))


def _is_item(node: ast.Subscript) -> bool:
    is_size = isinstance(node.value, ast.Attribute) and node.value.attr == "shape"
    return ast.unparse(node.slice) in ("0", "-1") and not is_size


def _is_alike(value: ast.expr) -> bool:
    """Whether nothing in its text says that it is no tensor, or one of another shape."""
    if isinstance(value, ast.Constant):
        return isinstance(value.value, (int, float))
    slices = (node for node in ast.walk(value) if isinstance(node, ast.Slice))
    is_cut = any(each.lower or each.upper or each.step for each in slices)
    return not is_cut and not any(map(_RESIZING.fullmatch, called([value])))
