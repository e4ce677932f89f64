"""Completes torch's script that compiles one graph again, so that it runs."""

from __future__ import annotations

import re
from typing import Any

from torch._dynamo.debug_utils import NNModuleToString
from torch._dynamo.repro import after_aot
from torch._inductor.utils import shape_env_from_inputs
from torch.fx import GraphModule

_SIZE_NAME = re.compile(r"\b(?:[su]\d+|Max|Min)\b")
_ANY_SIZE = 8  # For a size that depends on data.
# Older torch traces a graph of dynamic shapes with symbols, then fails to compile it with plain numbers.
_SYMBOLIC_RUN = re.compile(r"^( +)(run_repro\(.*)command='run'(.*tracing_mode='symbolic'.*)$", re.MULTILINE)
_RUN_WITH_SYMBOLS = r"""\1from torch._inductor.compile_fx import compile_fx_inner
\1mod, args = \2command='get_args'\3
\1symbolic_args = [node.meta['val'] for node in mod.graph.find_nodes(op='placeholder')]
\1compile_fx_inner(mod, symbolic_args)(list(args))"""


def complete(script: str, gm: Any, inputs: list[Any]) -> str:
    """Add what torch's script uses and does not define."""
    if not hasattr(after_aot, "_get_compile_args"):
        script = _SYMBOLIC_RUN.sub(_RUN_WITH_SYMBOLS, script)
    return _with_sizes(_with_subgraphs(script, gm, "Repro"), inputs)


def _with_sizes(script: str, inputs: list[Any]) -> str:
    """Inputs of dynamic shape are described with symbols, such as s0. Give them the run's values."""
    before, opening, loader = script.partition("def load_args(")
    shapes = shape_env_from_inputs(inputs)
    values = getattr(
        shapes, "backed_var_to_val" if hasattr(shapes, "backed_var_to_val") else "var_to_val", {}
    )
    known = {str(symbol): value for symbol, value in values.items()} | {"Max": "max", "Min": "min"}
    names = sorted(set(_SIZE_NAME.findall(loader)) - set(re.findall(r"(?m)^(\w+) = ", before)))
    return "".join([before, *(f"{name} = {known.get(name, _ANY_SIZE)}\n" for name in names), opening, loader])


def _with_subgraphs(script: str, gm: Any, name: str) -> str:
    """Older torch prints a subgraph, such as a branch of torch.cond, by its repr and leaves its code out."""
    for attribute, inner in gm.named_children():
        printed = f"self.{attribute} = {inner!r}\n"
        if isinstance(inner, GraphModule) and printed in script:
            inner_name = f"{name}_{attribute}"
            source = NNModuleToString.convert(inner).replace("class Repro(", f"class {inner_name}(", 1)
            script = script.replace(printed, f"self.{attribute} = {inner_name}()\n", 1)
            definition = _with_subgraphs(source, inner, inner_name)
            script = script.replace(f"class {name}(", f"{definition}\nclass {name}(", 1)
    return script
