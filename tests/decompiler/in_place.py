"""Runs decompiled text in place of the code that Dynamo generates. The product never does this."""

import ast
import contextlib
from pathlib import Path
from types import CodeType
from unittest import mock

import dynascope
from dynascope.decompiler.mapped import unmapped

CONSTANTS = b"stands for the table of constants"


def _nested(code):
    return next(constant for constant in code.co_consts if isinstance(constant, CodeType))


def _with_table(code, table):
    def fill(constant):
        if isinstance(constant, CodeType):
            return _with_table(constant, table)
        return table if type(constant) is bytes and constant == CONSTANTS else constant

    return code.replace(co_consts=tuple(map(fill, code.co_consts)))


def text_of(code):
    """For code that a capture has mapped onto a file, that very file."""
    if unmapped(code) is code:
        return dynascope.decompile(code)
    return Path(code.co_filename).read_text("utf-8")


def recompiled(code):
    """The code that the text of a function compiles to, with the same cells and parameters."""
    *imports, definition = ast.parse(text_of(code)).body
    if definition.name == "__closure":
        definition = definition.body[-1]
    definition.body[:0] = imports  # The frame's globals are not ours to add to.
    code = unmapped(code)
    for node in ast.walk(definition):
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "__co_consts":
            # The list keeps the compiler from folding the subscript.
            node.value = ast.parse(f"[{CONSTANTS}][0]", mode="eval").body
    # Dynamo wants the original's cells, even those that its own code no longer shares.
    cells = [name for name in code.co_cellvars if name.isidentifier()]
    unreachable = [f"{name} = lambda: {name}" for name in cells] + list(code.co_freevars)
    definition.body += ast.parse(f"while False: {'; '.join(['pass', *unreachable])}").body
    definition.name = "in_place"
    module = ast.parse(f"def enclosing({', '.join(code.co_freevars)}): pass")
    module.body[0].body = [definition]
    made = _nested(_nested(compile(ast.fix_missing_locations(module), code.co_filename, "exec")))
    variables = list(made.co_varnames)
    for position, name in enumerate(code.co_varnames[: code.co_argcount]):
        if not name.isidentifier():
            variables[position] = name
    return _with_table(made, code.co_consts).replace(co_name=code.co_name, co_varnames=tuple(variables))


class Replacements:
    """Dynamo swallows exceptions from its hooks, so faults are kept for the caller to look at."""

    def __init__(self):
        self.replaced, self.faults = [], []

    def __call__(self, code):
        try:
            made = recompiled(code)
        except Exception as error:
            self.faults.append(f"{code.co_name}: {error!r}")
            return code
        if made.co_cellvars != code.co_cellvars and sorted(made.co_cellvars) == sorted(code.co_cellvars):
            return code  # No source gives cells in Dynamo's order.
        self.replaced.append(code)
        return made


@contextlib.contextmanager
def rewritten_frames():
    from torch._dynamo.convert_frame import register_bytecode_hook

    replacements = Replacements()
    with register_bytecode_hook(lambda original, rewritten: replacements(rewritten)):
        yield replacements


@contextlib.contextmanager
def resume_functions():
    """The replacements run untraced, since Dynamo can only trace the resume functions that it made."""
    from torch._dynamo.eval_frame import skip_code
    from torch._dynamo.resume_execution import ContinueExecutionCache

    replacements, look_up = Replacements(), ContinueExecutionCache.lookup

    def replaced(*args, **kwargs):
        code = replacements(look_up(*args, **kwargs)).replace()
        skip_code(code)
        return code

    with mock.patch.object(ContinueExecutionCache, "lookup", replaced):
        yield replacements
