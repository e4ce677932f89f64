"""Writes a finding as a script that needs only torch, with its inputs beside it.

The compiled side is saved as the compiler made it. The fault then shows in any process, although
whatever caused it, such as a patched lowering, is not there.
"""

from __future__ import annotations

import io
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from dynascope.numerics.call import copy_all
from dynascope.numerics.code import Excerpt, Piece, is_loose_view
from dynascope.numerics.judge import Mismatch
from dynascope.torch_internals import dispatch

Save = Callable[[str, "str | bytes"], str]
"""Writes a file beside the script, given the end of its name, and returns its whole name."""

_PRELUDE = """\
# It needs only torch. The exit status is 1 when the fault shows, and 0 when it does not.
{usage}import sys
from math import inf, nan
from pathlib import Path

import torch
{imports}from torch import device

HERE = Path(__file__).parent


def run(function, side="eager"):
    \"""The function's outputs, then its inputs, on a fresh copy of the saved inputs.\"""
    inputs = torch.load(HERE / {data!r}, weights_only=True)[side]
    with torch.no_grad():
        return flatten(function(*inputs)) + inputs


def flatten(value):
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, (tuple, list)) else [value]
"""

_NON_FINITE = """\
def count(values):
    return sum(int(value.is{kind}().sum()) for value in values if torch.is_tensor(value))


inputs = run(lambda *inputs: ())
for value in inputs:
    print("input:", value)
made = count(run(eager)) - count(inputs)
print(f"FAULT: {{made}} elements became {word}" if made > 0 else "no element became {word}")
sys.exit(made > 0)
"""

_DIVERGENCE = """\
want = torch.as_tensor(run(eager)[{index}])
if "--compile" in sys.argv:
    got = torch.as_tensor(run(torch.compile(eager))[{index}])
else:
    got = torch.as_tensor({saved})
print("eager:   ", want)
print("compiled:", got)
if (got.shape, got.dtype) != (want.shape, want.dtype):
    sys.exit(f"FAULT: {{got.dtype}} {{list(got.shape)}} in place of {{want.dtype}} {{list(want.shape)}}")
{measure}
print("FAULT: the results differ by more than rounding" if wrong else "the results agree")
sys.exit(wrong)
"""

_FLOATS = """\
wide = torch.complex128 if want.is_complex() else torch.float64
got, want = got.to(wide), want.to(wide)
gap = ((got - want).abs() - {slack!r} * want.abs()).clamp(min=0).nan_to_num(inf, inf)
gap[(got == want) | (got.isnan() & want.isnan())] = 0
worst, rms = float(gap.max()), float(gap.square().mean().sqrt())
print(f"largest error {{worst:.3g}} (rounding explains {worst:.3g}), RMS error {{rms:.3g}} ({rms:.3g})")
wrong = worst > {worst!r} or rms > {rms!r}"""

_INTEGERS = "wrong = int((got != want).sum()) > {rms!r}"

_WRAPPER = """\
def compiled(*inputs):
    \"""The wrapper and kernels that Inductor generated for `eager`.\"""
    import importlib.util

    torch._inductor.config.load_config({settings!r})
    spec = importlib.util.spec_from_file_location("kernels", HERE / {wrapper!r})
    module = sys.modules["kernels"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module).update(torch.load(HERE / {data!r}, weights_only=True)["constants"])
    return module.call(list(inputs))
"""


@dataclass
class Reproducer:
    """Without a mismatch, `eager` itself makes the NaN or infinity. With one, the compiled side is
    `piece`, `graph` or a saved `result`.
    """

    eager: Excerpt
    mismatch: Mismatch | None = None
    index: int = 0  # Of the wrong result, among the outputs followed by the inputs.
    piece: Piece | None = None
    graph: Excerpt | None = None
    result: Any = None

    def script(self, header: str, kind: str, save: Save) -> str:
        """Saves the other files. `header` is a block of comments."""
        functions = [_function("eager", self.eager.graph)]
        data = {"eager": _for_saving(self.eager.inputs)}
        if self.graph:
            functions.append(_function("compiled", self.graph.graph))
            data["compiled"] = _for_saving(self.graph.inputs)
        buffer = io.BytesIO()
        constants = self.piece.constants if self.piece else {}
        torch.save({**data, "constants": constants, "result": self.result}, buffer)
        name = save("inputs.pt", buffer.getvalue())
        if self.piece:
            wrapper = save("kernels.py", self.piece.source)
            functions.append(
                _WRAPPER.format(wrapper=wrapper, data=name, settings=_kernel_settings(self.piece))
            )
        needs_inductor = self.piece or any("torch.ops.prims." in text for text in functions)
        prelude = _PRELUDE.format(
            data=name,
            imports="import torch._inductor.inductor_prims\n" if needs_inductor else "",
            usage="# With --compile, `eager` is compiled afresh, to try another torch.\n"
            * bool(self.mismatch),
        )
        script = header + "\n\n".join([prelude, *functions, self._verdict(kind, name)])
        compile(script, "reproducer", "exec")
        return script

    def _verdict(self, kind: str, data: str) -> str:
        if self.mismatch is None:
            return _NON_FINITE.format(kind=kind, word="NaN" if kind == "nan" else "infinite")
        saved = f"run(compiled, {'compiled' if self.graph else 'eager'!r})[{self.index}]"
        if not (self.piece or self.graph):
            saved = f'torch.load(HERE / {data!r}, weights_only=True)["result"]'
        measure = _FLOATS if self.mismatch.slack else _INTEGERS
        measure = measure.format(slack=self.mismatch.slack, **self.mismatch.allowed._asdict())
        return _DIVERGENCE.format(index=self.index, saved=saved, measure=measure)


def _for_saving(inputs: list[Any]) -> list[Any]:
    return copy_all(inputs)  # A view would bring its whole storage along.


def _kernel_settings(piece: Piece) -> dict[str, Any]:
    """Those that the wrapper reads as it builds its kernels, such as the C++ compiler's flags."""
    settings = (piece.inductor_settings or {}).items()
    return {k: v for k, v in settings if k.startswith("cpp.") and isinstance(v, (bool, int, float, str))}


def _function(name: str, graph: Any) -> str:
    lines = [f"def {name}({', '.join(node.name for node in graph.find_nodes(op='placeholder'))}):"]
    for node in graph.nodes:
        if node.op == "output":
            lines.append(f"return {_literal(node.args[0])}")
        elif dispatch.is_operator(node.target):
            target = "aten.reshape.default" if is_loose_view(node) else node.target
            arguments = [*map(_literal, node.args), *(f"{k}={_literal(v)}" for k, v in node.kwargs.items())]
            lines.append(f"{node.name} = torch.ops.{target}({', '.join(arguments)})")
        elif getattr(node.target, "__module__", "") == "_operator":
            arguments = list(map(_literal, node.args))
            lines.append(
                f"{node.name} = __import__('operator').{node.target.__name__}({', '.join(arguments)})"
            )
            if node.target.__name__ == "getitem":
                lines[-1] = f"{node.name} = {arguments[0]}[{arguments[1]}]"
        elif node.op != "placeholder":
            raise ValueError(f"{node.target} cannot be written with torch's operators alone")
    return lines[0] + "\n" + textwrap.indent("\n".join(lines[1:]), "    ") + "\n"


def _literal(value: Any) -> str:
    if isinstance(value, fx.Node):
        return str(value.name)
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, complex):
        return f"complex({value.real!r}, {value.imag!r})"
    return repr(value)
