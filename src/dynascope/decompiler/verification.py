"""Proof that decompiled text is right: compile it again, and compare the two path by path."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from types import CodeType

from dynascope import _core
from dynascope.decompiler.api import DecompilationError, decompile, read_code
from dynascope.decompiler.callables import function_of
from dynascope.decompiler.interpreters import Interpreters, NotCompiled
from dynascope.decompiler.mapped import unmapped
from dynascope.decompiler.proof import is_rewritten, prove
from dynascope.decompiler.pyc import read_pyc
from dynascope.decompiler.recompile import COMPILE_ERRORS, recompile
from dynascope.text.syntax import without_syntax_warnings


@dataclass(frozen=True)
class Verdict:
    """About one module, class or function, with the lambdas and comprehensions in it."""

    name: str
    line: int
    difference: str | None = None  # the first one; None if it is exact
    offset: int | None = None  # of the original's instruction at that difference
    equivalent: bool = False  # not exact, but proven to do the same, as the text of Dynamo's frames can be

    @property
    def exact(self) -> bool:
        return self.difference is None

    @property
    def proven(self) -> bool:
        return self.exact or self.equivalent

    def __str__(self) -> str:
        if self.proven:
            return f"{self.name}: {'exact' if self.exact else 'proven'}"
        where = "" if self.offset is None else f"at offset {self.offset}, "
        return f"{self.name}: not proven: {where}{self.difference}"


@dataclass(frozen=True)
class Verification:
    """A verdict for the code itself, then one for each class and function in it. True if all are proven."""

    verdicts: tuple[Verdict, ...]

    @property
    def exact(self) -> bool:
        return all(verdict.exact for verdict in self.verdicts)

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.verdicts)

    def __bool__(self) -> bool:
        return all(verdict.proven for verdict in self.verdicts)

    def __str__(self) -> str:
        return "\n".join(map(str, self.verdicts))


def verify(obj: object, *, python: str | os.PathLike[str] | None = None) -> Verification:
    """Decompile a callable, a code object or the .pyc file at a path, and prove the result.

    A file of another version than the running Python's needs `python`, an interpreter of that version.
    Nothing that is decompiled is run. "Not proven" does not mean wrong: hand-made code has no exact source.
    """
    if isinstance(obj, os.PathLike) or (isinstance(obj, str) and obj.endswith(".pyc")):
        try:
            code = read_pyc(os.fspath(obj))
        except _core.FormatError as error:
            raise ValueError(f"{os.fspath(obj)}: {error}") from None
    else:
        live = unmapped(obj if isinstance(obj, CodeType) else function_of(obj).__code__)
        code = read_code(live)
        if is_rewritten(live):
            return _verify_frame(live, code)
        if python is None:
            return _verify_here(code)
    with closing(Interpreters([] if python is None else [python])) as interpreters:
        if not interpreters.has(code.version):
            raise ValueError(f"there is no Python 3.{code.version} to verify with: give its path as `python`")
        return verify_with(interpreters, code, _core.decompile(code))


def verify_with(interpreters: Interpreters, code: _core.Code, source: _core.Decompiled) -> Verification:
    try:
        return compare(code, interpreters.recompile(code, source))
    except NotCompiled as error:
        return _unproven(code, str(error))


def _verify_here(code: _core.Code) -> Verification:
    try:
        with without_syntax_warnings():
            rebuilt = recompile(_core.decompile(code).utf8, code.name, code.flags, code.free_variables)
    except COMPILE_ERRORS as error:
        return _unproven(code, f"the text does not compile: {type(error).__name__}: {error}")
    return compare(code, read_code(rebuilt))


def _verify_frame(live: CodeType, code: _core.Code) -> Verification:
    """No source compiles to Dynamo's bytecode, so the checker runs the two symbolically."""
    exactly = _verify_here(code)
    if exactly:
        return exactly
    try:
        proof = prove(live, decompile(live))
    except DecompilationError as error:
        return _unproven(code, str(error))
    if proof:
        return Verification(tuple(replace(verdict, equivalent=not verdict.exact) for verdict in exactly))
    first, *nested = exactly
    return Verification((replace(first, difference=proof.reason, offset=proof.offset), *nested))


def compare(original: _core.Code, rebuilt: _core.Code) -> Verification:
    return Verification(tuple(Verdict(*verdict) for verdict in _core.verify(original, rebuilt)))


def _unproven(code: _core.Code, reason: str) -> Verification:
    return Verification(tuple(Verdict(name, line, reason) for name, line, _, _ in _core.verify(code, None)))
