"""Pauses inside the compiler, for --break-at, and before newly compiled code first runs."""

from __future__ import annotations

import ast
import bdb
import inspect
import linecache
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType

from dynascope.capture.debugger.debugging import debugging
from dynascope.capture.observer import Observer
from dynascope.capture.session import Session
from dynascope.text.syntax import nested_codes
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

# The compilers that leave files to step through. The last two also run alone, for a lazy backward.
_COMPILERS = (hooks.COMPILE_FRAME, hooks.RUN_GRAPH, hooks.LOWER_GRAPH)


class _Depth(threading.local):
    compilers = 0


class _Announced(set[str]):
    """The files in which the user has had a chance to set breakpoints."""


class Pauses(Observer):
    def start(self) -> None:
        options = self.session.options
        if options.break_at or options.pause_when_compiled:
            self.session.undo.enter_context(debugging())
        for stage in dict.fromkeys(options.break_at):
            hook = hooks.STAGES[stage]
            function = inspect.unwrap(hook.function())
            self.session.undo.callback(setattr, function, "__code__", function.__code__)
            message = f"dynascope: paused at the stage {stage}, in {hook.path.partition(':')[2]}."
            function.__code__ = _with_breakpoint(function.__code__, message)
        if options.pause_when_compiled:
            self._depth = _Depth()
            for hook in _COMPILERS:
                self.session.around(hook, self._pause_after)

    def _pause_after(self, call: Call) -> Iterator[None]:
        self._depth.compilers += 1
        yield
        self._depth.compilers -= 1
        if call.error is None and not self._depth.compilers:
            pause_for_new_files([self.session])


def take_new_files(sessions: Iterable[Session]) -> list[str]:
    """The steppable files that have not been taken before."""
    paths = []
    for session in sessions:
        with session.lock:
            known = session.shared(_Announced)
            new = [file.path for file in session.recording.files if file.steppable and file.path not in known]
            known.update(new)
        paths += [str(session.root / path) for path in new]
    return paths


def pause_for_new_files(sessions: Iterable[Session]) -> None:
    if paths := take_new_files(sessions):
        opening = "dynascope: about to run new code. Set breakpoints in it, then continue."
        print(opening, *paths, sep="\n  ", file=sys.stderr, flush=True)
        try:
            _pause()
        except bdb.BdbQuit:  # torch would report this as a crash of its own.
            sys.exit(1)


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
