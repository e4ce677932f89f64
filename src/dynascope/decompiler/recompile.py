"""Compiles decompiled text again, without running it.

It imports nothing of ours, because other versions of Python run this file as a script: they then answer
requests on their standard streams, for `interpreters.py`.
"""

from __future__ import annotations
import __future__

import ast
import marshal
import sys
import warnings
from types import CodeType

_FILENAME = "<dynascope>"


def recompile(text: bytes, name: str, flags: int, free_variables: list[str]) -> CodeType:
    """The counterpart in `text` of the code object that has this name, these flags and these variables.

    The compiler may warn of the text; `syntax.without_syntax_warnings` prevents that.
    """
    if name == "<module>":
        return compile(text, _FILENAME, "exec", dont_inherit=True, optimize=0)
    body = ast.parse(text, _FILENAME).body
    return compile_definition(body[-1] if body else None, flags, free_variables)


def compile_definition(definition: ast.stmt | None, flags: int, free_variables: list[str]) -> CodeType:
    """Compile a lone `def` or `class` inside a function that supplies its free variables."""
    if not isinstance(definition, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        raise SyntaxError("the text defines no function or class")
    module = ast.parse("def scope(): pass")
    scope = module.body[0]
    assert isinstance(scope, ast.FunctionDef)
    scope.args.args = [ast.copy_location(ast.arg(name), scope) for name in free_variables]
    # Otherwise a function that calls itself would find its own name in `scope`.
    declaration = ast.copy_location(ast.Global([definition.name]), scope)
    scope.body = [definition] if definition.name in free_variables else [declaration, definition]
    future = flags & __future__.annotations.compiler_flag
    code = compile(module, _FILENAME, "exec", future, dont_inherit=True, optimize=0)
    return _nested(_nested(code, "scope"), definition.name)


def _nested(code: CodeType, name: str) -> CodeType:
    return next(item for item in code.co_consts if isinstance(item, CodeType) and item.co_name == name)


COMPILE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError)


def _serve() -> None:
    """Send the magic number, then answer each request with a .pyc file's bytes or an error's text."""
    from importlib.util import MAGIC_NUMBER

    answer: bytes | str = MAGIC_NUMBER
    while True:
        sys.stdout.buffer.write(marshal.dumps(answer, 2))
        sys.stdout.buffer.flush()
        try:
            request = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = MAGIC_NUMBER + bytes(12) + marshal.dumps(recompile(*request))
        except COMPILE_ERRORS as error:
            answer = f"{type(error).__name__}: {error}"


if __name__ == "__main__":
    import threading

    warnings.simplefilter("ignore")
    # The compiler recurses once for each arm of an `elif` chain.
    sys.setrecursionlimit(100_000)
    threading.stack_size(256 << 20)
    server = threading.Thread(target=_serve)
    server.start()
    server.join()
