"""Reads what failed guards and torch's symbolic conditions say of sizes."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from dynascope.recording.model import UNKNOWN_VALUE, GuardFailure, Location

SYMBOL = re.compile(r"\b(?:s|zf)\d+\b")
NUMBER = re.compile(r"-?(?:\d[\d.e+-]*|inf|nan)")

_BACKEND = re.compile(r"[/\\]torch[/\\]_(?:inductor|functorch)[/\\]")
_FAKE_OPERATORS = ("get_fake_value", "_get_fake_value_impl", "run_node")
_LONGEST_CONDITION = 500
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **{name: getattr(operator, name.lower()) for name in ("Eq", "Lt", "Gt", "Add", "Sub", "FloorDiv")},
    **dict.fromkeys(("Ne", "NotEq"), operator.ne),
    "LtE": operator.le,
    "GtE": operator.ge,
    "Mult": operator.mul,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "USub": operator.neg,
    "Max": max,
    "Min": min,
}


def changed_numbers(failure: GuardFailure) -> dict[str, tuple[str, str]]:
    """The old and new value of each size or number that had been fixed, by name, such as `x.shape[0]`."""
    if failure.kind == "value" and NUMBER.fullmatch(failure.old):
        is_number = failure.new == UNKNOWN_VALUE or NUMBER.fullmatch(failure.new)
        return {failure.subject: (failure.old, failure.new)} if is_number else {}
    if failure.kind != "shape":
        return {}
    pairs = zip(*(text.strip("[]").split(", ") for text in (failure.old, failure.new)), strict=False)
    return {
        f"{failure.subject}.shape[{dim}]": (old, new)
        for dim, (old, new) in enumerate(pairs)
        if old not in ("*", new) and new != UNKNOWN_VALUE
    }


def terms(failure: GuardFailure) -> dict[str, int]:
    """What the call gave for each size or number in a condition that failed."""
    return {name: int(value) for name, value in re.findall(r"(.+?) = (-?\d{1,30})(?:, |$)", failure.new)}


def guard_origin(failure: GuardFailure, comment: str = "") -> str:
    """As much of `GuardFailure.origin` as the values and torch's comment on the guard tell."""
    if failure.kind == "shape":
        return "zero_one" if any({"0", "1"} & set(pair) for pair in changed_numbers(failure).values()) else ""
    if failure.kind != "shape_condition":
        return ""
    if any(".shape[" in name and value in (0, 1) for name, value in terms(failure).items()):
        return "zero_one"
    return "shared_symbol" if "duck sizing" in comment else "condition"


def is_of_size(failure: GuardFailure) -> bool:
    """Whether only a size or a number changed, which one graph might have allowed."""
    is_size = failure.kind in ("shape", "shape_condition", "stride") or bool(changed_numbers(failure))
    return is_size and failure.origin != "zero_one"


def distance(failures: Iterable[GuardFailure]) -> int:
    """How unlike a call an entry is. Another size is the same kind of call; another flag or type is not.

    One change that shows in every layer counts once.
    """
    weights = {(f.kind, re.sub(r"\d+", "", f.subject)): 1 if is_of_size(f) else 16 for f in failures}
    return sum(weights.values())


def blame(
    traced: Sequence[Location], running: Sequence[Location], is_machinery: Callable[[str], bool]
) -> tuple[Location | None, str]:
    """The line that made a condition, and `Condition.made_by`.

    `traced` is the stack that Dynamo is tracing, and `running` Python's own. Both are outermost first.
    """
    start = max((n for n, at in enumerate(running) if at.file.endswith("convert_frame.py")), default=0)
    compiler = running[start:]
    faking = next((n for n, at in enumerate(compiler) if at.function in _FAKE_OPERATORS), None)
    if faking is not None and (own := [at for at in compiler[faking:] if not is_machinery(at.file)]):
        return own[-1], "fake_kernel"
    if faking is None and any(_BACKEND.search(at.file) for at in compiler):
        return None, "backend"
    line = next((at for at in reversed(traced) if not is_machinery(at.file)), None)
    return line, "python" if faking is None else "operator"


def holds(condition: str, values: Mapping[str, int]) -> bool | None:
    """Whether a condition, as SymPy prints it, is true of these values. None if there is no telling."""

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return values[name]
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name](*map(value, arguments))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _FUNCTIONS[type(op).__name__](value(left), value(right))
            case ast.UnaryOp(sign, operand):
                return _FUNCTIONS[type(sign).__name__](value(operand))
        raise ValueError

    try:
        return (
            bool(value(ast.parse(condition, mode="eval").body))
            if len(condition) < _LONGEST_CONDITION
            else None
        )
    except (SyntaxError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        return None
