"""Holds a call against the tree of one cache entry's guards, running none of the program's code.

torch stops at the first failure and seldom gives the values. Its checkers are not called one by one: they
trust that the guards before them have passed, and would crash on a value of another type.
"""

from __future__ import annotations

import ast
import collections
import linecache
import re
from collections.abc import Iterator, Mapping
from typing import Any

from dynascope.capture.guards import static
from dynascope.capture.guards.changes import Change, LeafGuards
from dynascope.capture.guards.expressions import Evaluator, parse
from dynascope.capture.guards.reading import place_in
from dynascope.capture.guards.static import Unread
from dynascope.capture.guards.values import describe, type_name
from dynascope.parsers.guards import split_comment
from dynascope.parsers.sizes import guard_origin
from dynascope.recording.model import GuardFailure, Location
from dynascope.text.literals import blanked
from dynascope.text.signals import raise_if_signalled
from dynascope.text.spelling import spell

# These take what a container stores, though their source reads `d['key']` or even `module.training`.
_STORED = ("DictGetItemGuardAccessor", "ListGetItemGuardAccessor", "TupleGetItemGuardAccessor")
_UNREADABLE = (Unread, TypeError, ValueError)  # The last two: the value is not what a guard's text assumes.
_MISSING = (AttributeError, LookupError)


def read_part(part: str) -> tuple[str, Location | None]:
    """A guard's code, and the user's line in torch's comment on it."""
    code, comment = split_comment(part)
    return code, place_in(comment, linecache.cache)


class Walk:
    def __init__(self, manager: Any, scope: Mapping[str, object], reasons: list[str] | None) -> None:
        """`reasons` are torch's own for rejecting the call, if it has been asked."""
        self._manager = manager
        self._reason = reasons[0] if reasons else ""
        self._evaluate = Evaluator({**manager.closure_vars, **manager.global_scope, "L": dict(scope)})
        self._leaves = LeafGuards(self._evaluate, reasons)
        self._tensors: dict[str, object] = {}  # Those that must all be distinct, by source.
        self.failures: list[GuardFailure] = []
        self.unread: dict[str, list[str]] = {}  # The guards that could not be tried, by source.
        self.unreached = 0  # Objects whose guards were not tried, since their owner's had failed.
        self._descend(manager.root, "", None)
        self._check_distinct()
        for leaf in manager.root.get_epilogue_lambda_guards():
            for part in leaf.verbose_code_parts():
                self._check_condition(part)

    def _fail(self, part: str, subject: str, change: Change) -> None:
        code, location = read_part(part)
        failure = GuardFailure(code, "", change[0], spell(subject), *change[1:], location, subject)
        failure.origin = guard_origin(failure, part)
        self.failures.append(failure)

    def _fail_below(self, manager: Any, guard: str, change: Change) -> None:
        """A failure that belongs to no guard takes its line from the first guard on or under that object."""
        self._fail(guard, manager.get_source(), change)
        self.failures[-1].location = next(filter(None, (read_part(p)[1] for p in _parts(manager))), None)

    def _descend(self, manager: Any, source: str, value: Any) -> None:
        for accessor, child in zip(manager.get_accessors(), manager.get_child_managers(), strict=True):
            name = child.get_source()
            try:
                found = self._follow(type(accessor).__name__, name, source, value)
            except _MISSING as error:
                raise_if_signalled(error)
                guard = self._reason if self._reason.rstrip().endswith(name) else name
                self._fail_below(child, guard, ("attribute", "present", "missing"))
            except _UNREADABLE as error:
                raise_if_signalled(error)
                self.unread.setdefault(name, []).extend(_parts(child))
            else:
                self._visit(child, found)

    def _follow(self, accessor: str, source: str, parent_source: str, parent: Any) -> Any:
        if accessor == "GetGenericDictGuardAccessor":
            return static.instance_dict(parent)
        if accessor == "FuncDefaultsGuardAccessor":  # Its source is the function's own.
            return static.attribute(parent, "__defaults__")
        step = source.replace(parent_source, "_", 1) if len(parent_source) > 1 else source
        # The last step is taken from the parent's value, of which the rest of the text is not always true.
        match accessor, parse(step):
            case "GetAttrGuardAccessor", ast.Attribute(attr=name):
                return static.attribute(parent, name)
            case "GetItemGuardAccessor", ast.Subscript(slice=key):
                return static.item(parent, self._evaluate.value(key))
            case _, ast.Attribute(attr=name) if accessor in _STORED:
                return static.stored(parent, name)
            case _, ast.Subscript(slice=key) | ast.Call(args=[_, key]) if accessor in _STORED:
                return static.stored(static.unproxied(parent), self._evaluate.value(key))
        try:
            return self._evaluate(step, parent)
        except _MISSING as error:  # So only torch can say that it is missing.
            raise_if_signalled(error)
            if self._reason.rstrip().endswith(source):
                raise
            raise Unread from None

    def _visit(self, manager: Any, value: Any) -> bool:
        """Says whether the value itself passed."""
        source, keyed = manager.get_source(), hasattr(manager, "get_key_value_managers")
        if (keyed and not self._is_same_dict(manager, value)) or not self._try_leaves(manager, value):
            self.unreached += len(_children(manager))
            return False
        self._descend(manager, source, value)
        if keyed:
            items = list(dict.items(value))
            for index, pair in sorted(manager.get_key_value_managers().items()):
                for child, part in zip(pair, items[index], strict=True):  # The key, then its value.
                    if child is not None and not self._visit(child, part):
                        break
        return True

    def _try_leaves(self, manager: Any, value: Any) -> bool:
        source = manager.get_source()
        for leaf in manager.get_leaf_guards():
            kind = type(leaf).__name__
            if kind == "NO_TENSOR_ALIASING":  # Its text lists every tensor.
                self._tensors[source] = value
                continue
            for part in leaf.verbose_code_parts():
                try:
                    changes = self._leaves.changes(kind, split_comment(part)[0], source, value)
                except (*_UNREADABLE, *_MISSING) as error:
                    raise_if_signalled(error)
                    self.unread.setdefault(source, []).append(part)
                    continue
                for subject, change in changes:
                    self._fail(part, subject, change)
                if changes:
                    return False
        return True

    def _is_same_dict(self, manager: Any, value: Any) -> bool:
        """A dict's manager keeps its type and length to itself, but for what torch says as it rejects one."""
        source = manager.get_source()
        if self._reason == f"TYPE_MISMATCH({source})" or not static.is_a(value, dict):
            self._fail_below(manager, f"TYPE_MISMATCH({source})", ("type", "", type_name(type(value))))
            return False
        size, old = dict.__len__(value), re.match(rf"len\({re.escape(source)}\) != (\d+)", self._reason)
        if old or size <= max(manager.get_key_value_managers(), default=-1):
            guard = self._reason if old else f"len({source})"
            self._fail_below(manager, guard, ("length", old[1] if old else "", str(size)))
            return False
        return True

    def _check_condition(self, part: str) -> None:
        """One of the conditions on symbolic sizes and numbers, which torch checks last."""
        code = split_comment(part)[0]
        subject = code
        try:
            terms = list(dict.fromkeys(_terms(parse(code))))
            subject = next(iter(terms), "")
            if static.plain(self._evaluate(code)):
                return
            values = {term: describe(self._evaluate(term)) for term in terms}
        except (*_UNREADABLE, *_MISSING, ArithmeticError) as error:
            raise_if_signalled(error)
            if not self.failures:  # Or it reads something that has been found changed already.
                self.unread.setdefault(subject, []).append(part)
            return
        spelt = spell(subject)
        of_tensor = re.search(r"\.(?:size|stride|storage_offset)\(|\.shape\[", blanked(spelt))
        owner = spelt[: of_tensor.start()] if of_tensor else spelt
        if any(failure.subject == owner for failure in self.failures):
            return
        if ".stride()" in spelt and any(f.subject.startswith(f"{owner}.shape[") for f in self.failures):
            return
        constant = re.fullmatch(rf"{re.escape(subject)} == (-?[\d.e+-]+)", code)
        if constant and not of_tensor:
            self._fail(part, subject, ("value", constant[1], values[subject]))
        else:
            shown = ", ".join(f"{spell(term)} = {value}" for term, value in values.items())
            self._fail(part, subject, ("shape_condition", spell(code), shown))

    def _check_distinct(self) -> None:
        first_names: dict[int, str] = {}
        for source, tensor in self._tensors.items():
            if (first := first_names.setdefault(id(tensor), source)) != source:
                pair = sorted((first, source))
                guard = f"check_no_aliasing({', '.join(pair)})"
                self._fail(guard, " and ".join(pair), ("aliasing", "distinct", "the same tensor"))


def _children(manager: Any) -> list[Any]:
    pairs = manager.get_key_value_managers() if hasattr(manager, "get_key_value_managers") else {}
    keyed = (child for index in sorted(pairs) for child in pairs[index] if child is not None)
    return [*keyed, *manager.get_child_managers()]


def _parts(manager: Any) -> Iterator[str]:
    """The guards on an object and on all that is read from it, nearest first."""
    waiting = collections.deque([manager])
    while waiting:
        below = waiting.popleft()
        yield from (part for leaf in below.get_leaf_guards() for part in leaf.verbose_code_parts())
        waiting += _children(below)


def _terms(node: ast.AST) -> Iterator[str]:
    """The largest parts of an expression that each read one value of the program."""
    base = node
    while isinstance(base, (ast.Attribute, ast.Subscript, ast.Call)):
        if isinstance(base, ast.Call):
            wraps = base.args and re.fullmatch(r"___\w+|\w+\.__get(item|attribute)__", ast.unparse(base.func))
            base = base.args[0] if wraps else base.func
        else:
            base = base.value
    if isinstance(base, ast.Name) and base.id in ("L", "G"):
        yield ast.unparse(node)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _terms(child)
