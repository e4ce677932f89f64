"""Small programs with one problem each, run in this process.

A program defines `run()`, which returns its results and gradients. `compile` and `export` are given to it, so
that the same text also runs eagerly.
"""

import contextlib
import functools
import itertools
import linecache
import textwrap
from typing import NamedTuple

from diagnosing.support import command, marked

_PRELUDE = """import logging, time, warnings, zlib
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
def gradients(function, *inputs):
    inputs = [x.clone().requires_grad_() if x.is_floating_point() else x for x in inputs]
    result = function(*inputs)
    result.sum().backward()
    return [result, *(x.grad for x in inputs)]
def both_signs(function):
    return [gradients(function, sign * torch.arange(1.0, 5.0)) for sign in (1, -1)]
"""
_numbers = itertools.count()


class Outcome(NamedTuple):
    file: str
    root: object
    results: object
    error: Exception | None

    @property
    def answer(self):
        return command("why", self.root, "--json").json

    @property
    def text(self):
        return command("why", self.root).out

    def line(self, marker):
        return marked(self.file, marker)

    def place(self, marker):
        return f"{self.file.name}:{self.line(marker)}"


def _export(torch, module, *inputs, **options):
    return torch.export.export(module, inputs, **options).module()


def execute(torch, source, folder, capture=None, settings=()):
    """Eagerly, unless `capture` is given. `NS` in the source is a namespace for operators, new each time."""
    number = next(_numbers)
    file = folder / f"program_{number}.py"
    file.write_text(_PRELUDE + textwrap.dedent(source).replace("NS", f"problem{number}"), "utf-8")
    linecache.checkcache(str(file))
    scope = {"compile": lambda function, **_: function, "export": lambda module, *_, **__: module}
    if capture:
        scope["compile"] = functools.partial(torch.compile, backend="aot_eager")
        scope["export"] = functools.partial(_export, torch)
    unset = {"capture_scalar_outputs": False, "capture_dynamic_output_shape_ops": False}
    torch.compiler.reset()
    torch.manual_seed(0)
    run = results = error = None
    with torch._dynamo.config.patch(**unset, reorderable_logging_functions=set()):
        exec("\n".join(settings), {"torch": torch})
        try:
            with capture() if capture else contextlib.nullcontext() as run:
                exec(compile(file.read_text("utf-8"), str(file), "exec"), scope)
                results = scope["run"]()
        except Exception as raised:
            error = raised
    return Outcome(file, run and run.root, results, error)
