"""Proof that the text of a frame that Dynamo rewrote does what its bytecode does."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType

from dynascope import _core
from dynascope.decompiler.api import DecompilationError, read_code
from dynascope.decompiler.recompile import COMPILE_ERRORS, compile_definition
from dynascope.text.signals import raise_if_signalled
from dynascope.text.syntax import FILENAME, without_syntax_warnings

_SIGNS = ("__compiled_fn_", "__resume_at_", "__import_torch", "__builtins_dict_", "torch_dynamo_resume_in_")
_NOT_DOTTED = re.compile(r"""[][(){},'" ]""")


@dataclass(frozen=True)
class Proof:
    """True if the text is proven."""

    reason: str = ""  # why it is not
    offset: int | None = None  # of the frame's instruction at which the proof stopped

    @property
    def proven(self) -> bool:
        return not self.reason

    def __bool__(self) -> bool:
        return self.proven

    def __str__(self) -> str:
        where = "" if self.offset is None else f"at offset {self.offset}, "
        return "proven" if self.proven else f"not proven: {where}{self.reason}"


class _Refused(Exception):
    pass


def prove(code: CodeType, text: str, facts: _core.Facts | None = None) -> Proof:
    """Hold `text`, which is imports and then one `def`, against Dynamo's `code`. Neither is run."""
    try:
        with without_syntax_warnings():
            definition = _definition(ast.parse(text, FILENAME).body, facts.imports if facts else {})
            rebuilt = compile_definition(definition, code.co_flags, list(code.co_freevars))
        sources = facts.spellings.values() if facts else ()
        spellings = {source: _returning(source) for source in sources if _NOT_DOTTED.search(source)}
        found = _core.prove(_read(code), _read(rebuilt), facts, spellings)
    except (_Refused, DecompilationError) as error:
        return Proof(str(error))
    except COMPILE_ERRORS as error:
        raise_if_signalled(error)
        return Proof(f"the text does not compile: {type(error).__name__}: {error}")
    return Proof() if found is None else Proof(found[1], found[0])


def is_rewritten(code: CodeType) -> bool:
    """Whether the code shows signs of being Dynamo's."""
    resumes = (item.co_name for item in code.co_consts if isinstance(item, CodeType))
    return any(name.startswith(_SIGNS) for name in (*code.co_names, *resumes))


def _read(code: CodeType) -> _core.Code:
    return read_code(code, lambda _: "")  # Constants are compared by identity, and need no words.


@functools.lru_cache(maxsize=256)
def _returning(source: str) -> _core.Code:
    module = compile(f"lambda: ({source})", "<spelling>", "eval", dont_inherit=True)
    return _read(next(item for item in module.co_consts if isinstance(item, CodeType)))


def _definition(body: list[ast.stmt], imports: Mapping[str, str]) -> ast.FunctionDef:
    """The text's `def`, once all else in the text is found to be the imports that the facts speak of."""
    definition = body[-1] if body else None
    if not isinstance(definition, ast.FunctionDef) or definition.decorator_list:
        raise _Refused("the text does not end with a plain function")
    made = {binding for statement in body[:-1] for binding in _bindings(statement)}
    missing = set()
    allowed: set[str] = set()
    for name, statement in imports.items():
        bindings = _parsed_bindings(statement)
        allowed |= bindings
        if not bindings <= made:
            missing.add(name)
    if made - allowed:
        raise _Refused(f"the facts do not know `{min(made - allowed)}`")
    used = (node.id for node in ast.walk(definition) if isinstance(node, ast.Name))
    if missing and (unbound := missing.intersection(used)):
        raise _Refused(f"the text does not import {min(unbound)}")
    return definition


@functools.lru_cache(maxsize=256)
def _parsed_bindings(statements: str) -> frozenset[str]:
    return frozenset(binding for statement in ast.parse(statements).body for binding in _bindings(statement))


def _bindings(statement: ast.stmt) -> Iterator[str]:
    """An import of several names, as one statement for each."""
    if isinstance(statement, ast.Import):
        start = "import"
    elif isinstance(statement, ast.ImportFrom):
        start = f"from {'.' * statement.level}{statement.module or ''} import"
    else:
        raise _Refused(f"line {statement.lineno} of the text is not an import")
    for alias in statement.names:
        yield f"{start} {alias.name} as {alias.asname}" if alias.asname else f"{start} {alias.name}"
