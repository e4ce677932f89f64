"""The form in which aot_eager runs a graph: given a list of inputs, which it empties to free them early."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from torch.fx import Interpreter
from torch.fx import graph as fx_graph

from dynascope.torch_internals.patching import Call, interposed

TORCH_BOXES = hasattr(fx_graph, "_BoxedCodeGen")


class _Boxed(fx_graph.CodeGen):  # type: ignore[misc]
    """For older torch, whose aot_eager interprets a graph node by node and so leaves no line to stop at."""

    def gen_fn_def(self, free_vars: list[str], maybe_return_annotation: str, **options: Any) -> str:
        names = [text.partition(":")[0].partition("=")[0].strip() for text in free_vars if text != "self"]
        unpacking = f"\n    {', '.join(names)}, = args_list\n    args_list.clear()" if names else ""
        return f"def forward(self, args_list):{unpacking}"


def boxed_code(gm: Any) -> Any:
    """The graph's `PythonCode` in that form. The graph is left as it was."""
    graph, own = gm.graph, gm.graph._codegen
    graph._codegen = fx_graph._BoxedCodeGen() if TORCH_BOXES else _Boxed()
    try:
        return graph.python_code(root_module="self")
    finally:
        graph._codegen = own


def boxed_function(gm: Any) -> Any:
    """A function of `gm` and the list, for older torch."""
    code = boxed_code(gm)
    namespace = dict(code.globals)
    exec(compile(code.src, "<eval_with_key>", "exec", dont_inherit=True), namespace)
    return namespace["forward"]


def boxed_runner(gm: Any, forward: Any, nodes: Mapping[int, str]) -> Any:
    """Runs `forward` in the interpreter's place. `nodes` gives the node on each of its lines."""

    def explain(call: Call) -> Iterator[None]:
        yield
        if isinstance(error := call.error, Exception):
            frames = traceback.walk_tb(error.__traceback__)
            line = next((line for frame, line in frames if frame.f_code is forward.__code__), 0)
            _word_as_interpreter(gm, nodes.get(line), error)

    run = interposed(functools.partial(forward, gm), explain)
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _word_as_interpreter(gm: Any, failed: str | None, error: Exception) -> None:
    """Have torch's interpreter add its account of the node to the message, as it does without capture."""

    class Failing(Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> None:
            if node.name == failed:
                raise error

    try:
        Failing(gm).run()
    except Exception as raised:
        if raised is not error:  # It turns a KeyError into another kind.
            raise
