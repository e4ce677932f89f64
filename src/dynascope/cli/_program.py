"""The user's program on a command line: telling its words from ours, and running it as Python would."""

from __future__ import annotations

import argparse
import builtins
import io
import os
import pkgutil
import runpy
import sys
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType


@dataclass(frozen=True)
class Program:
    target: str  # A path, or a module's name.
    is_module: bool
    arguments: list[str]

    def words(self) -> list[str]:
        """What follows our options on a command line that runs it."""
        lead = ["-m"] if self.is_module else ["--"] if self.target.startswith("-") else []
        return [*lead, self.target, *self.arguments]


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Our options, the words that spelt them as `options`, and the rest, untouched, as `program`.

    argparse never sees the program's words: it would drop a `--` and take a look at every `--flag`.
    """
    parser.allow_abbrev = False
    with_value = {name for action in parser._actions if action.nargs != 0 for name in action.option_strings}
    end = 0
    while end < len(words) and words[end].startswith("-") and words[end][:2] != "-m" and words[end] != "--":
        end += 2 if words[end] in with_value else 1
    args = parser.parse_args(words[:end])
    rest = words[end:]
    is_module = bool(rest) and rest[0].startswith("-m")
    if rest[:1] in (["-m"], ["--"]):
        rest = rest[1:]
    elif is_module:
        rest = [rest[0][2:], *rest[1:]]
    if not rest:
        parser.error("name a script, or a module with -m")
    if not is_module and not _exists(rest[0]):
        parser.error(f"cannot open {rest[0]!r}: there is no such file")
    args.options, args.program = words[:end], Program(rest[0], is_module, rest[1:])
    return args


def _exists(path: str) -> bool:
    return os.path.exists(path) or pkgutil.get_importer(os.path.abspath(path)) is not None


def execute(program: Program) -> None:
    """Run `program` as `__main__`, which it stays: exit handlers and pickle look for it later."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = main
    sys.argv[:] = ["-m" if program.is_module else program.target, *program.arguments]
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # What `python -m` itself calls.
    path = os.path.join(os.getcwd(), program.target)
    adds_folder = not getattr(sys.flags, "safe_path", sys.flags.isolated)
    if program.is_module:
        sys.path[:adds_folder] = [os.getcwd()] * adds_folder
        run_module(program.target)
    elif pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        sys.path[:adds_folder] = [path]
        run_module("__main__", False)
    else:
        sys.path[:adds_folder] = [os.path.dirname(os.path.realpath(path))] * adds_folder
        with io.open_code(path) as file:
            content = file.read()
        code = pkgutil.read_code(io.BytesIO(content))
        loader = (SourcelessFileLoader if code else SourceFileLoader)("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        exec(code or compile(content, path, "exec", dont_inherit=True), vars(main))


def report_uncaught(error: BaseException) -> None:
    """Print the program's traceback as Python would have, without the frames that launched it."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals.get("__package__") == __package__:
        traceback = traceback.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, traceback
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)
