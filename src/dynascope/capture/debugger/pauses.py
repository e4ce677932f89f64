"""The pauses of `dynascope run`: inside the compiler for --break-at, and after it for --debug."""

from __future__ import annotations

import ast
import bdb
import functools
import inspect
import linecache
import sys
import threading
from importlib import import_module
from types import CodeType
from typing import Any

from dynascope.capture.debugger.debugging import debugging
from dynascope.capture.observer import Observer
from dynascope.capture.options import BREAK_STAGES
from dynascope.capture.sources import nested_codes

# The compilers that leave files to step through. The last two also run alone, for a lazy backward.
_COMPILERS = (
    ("torch._dynamo.convert_frame", "_compile"),
    ("torch._dynamo.backends.debugging", "boxed_nop"),
    ("torch._inductor.compile_fx", "_compile_fx_inner"),
)


class _Depth(threading.local):
    compilers = 0


class Pauses(Observer):
    def start(self) -> None:
        options = self.session.options
        if options.break_at or options.pause_when_compiled:
            self.session.undo.enter_context(debugging())
        for stage in dict.fromkeys(options.break_at):
            module, name = BREAK_STAGES[stage]
            function = inspect.unwrap(functools.reduce(getattr, name.split("."), import_module(module)))  # type: ignore[arg-type]
            self.session.undo.callback(setattr, function, "__code__", function.__code__)
            message = f"dynascope: paused at the stage {stage}, in {name}."
            function.__code__ = _with_breakpoint(function.__code__, message)
        if options.pause_when_compiled:
            self._depth = _Depth()
            self._announced: set[str] = set()
            for module, name in _COMPILERS:
                self.session.patch(import_module(module), name, self._pausing_after)

    def _pausing_after(self, compiler: Any) -> Any:
        def compile_then_pause(*args: Any, **kwargs: Any) -> Any:
            self._depth.compilers += 1
            try:
                result = compiler(*args, **kwargs)
            finally:
                self._depth.compilers -= 1
            if not self._depth.compilers and self._announce():
                try:
                    _pause()
                except bdb.BdbQuit:  # torch would report this as a crash of its own.
                    sys.exit(1)
            return result

        return compile_then_pause

    def _announce(self) -> bool:
        with self.session.lock:
            files = self.session.recording.files
            new = [file.path for file in files if file.steppable and file.path not in self._announced]
            self._announced.update(new)
        if new:
            lines = ["dynascope: about to run new code. Set breakpoints in it, then continue."]
            print(
                *lines, *(self.session.root / path for path in new), sep="\n  ", file=sys.stderr, flush=True
            )
        return bool(new)


def _pause() -> None:
    breakpoint()
    return  # Set breakpoints in the files named in the terminal, then continue.


def _with_breakpoint(code: CodeType, message: str) -> CodeType:
    """`code` with `breakpoint()` before its first statement, so any debugger stops in torch's own frame.

    The whole module is compiled again, never run, to give the function the same scope as before.
    """
    module = ast.parse("".join(linecache.getlines(code.co_filename)))
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            position = 0 if ast.get_docstring(node) is None else 1
            if (
                min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
                == code.co_firstlineno
            ):
                pause = ast.parse(f"print({message!r}, file=__import__('sys').stderr); breakpoint()").body
                # On the `def` line, so that a debugger that stops at the next line stops at the first.
                node.body[position:position] = [ast.increment_lineno(s, node.lineno - 1) for s in pause]
                break
    else:
        raise LookupError(f"the source of {code.co_name} is not in {code.co_filename}")
    compiled = nested_codes(compile(module, code.co_filename, "exec", dont_inherit=True))
    return next(c for c in compiled if (c.co_name, c.co_firstlineno) == (code.co_name, code.co_firstlineno))
