"""Prints Inductor's IR as TORCH_COMPILE_DEBUG does, without the costs and side effects of doing so."""

from __future__ import annotations

import functools
import re
import threading
from typing import Any

from sympy import Expr

from dynascope.torch_internals import hooks, patching
from dynascope.torch_internals.entries import Hook

_FREES = re.compile(r";[^\n]*")


class IrPrinter:
    """Lives for one graph. Most loop bodies are the same before and after fusion, and are printed once."""

    def __init__(self) -> None:
        self._bodies: dict[Any, tuple[list[Any], str]] = {}
        self._print_expression = functools.lru_cache(maxsize=None, typed=True)(Expr.__str__)

    def __call__(self, nodes: list[Any]) -> str:
        thread = threading.get_ident()

        def replaced(hook: Hook, replacement: Any) -> Any:
            def replace(call: patching.Call) -> None:
                call.function = replacement

            return patching.patch(hook, replace, lambda: threading.get_ident() == thread)

        with (
            # torch builds and executes a module for each loop body, only to read its source.
            replaced(hooks.PRINT_LOOP_BODY, self._print_body),
            # Half the time would go on printing the same few index expressions again and again.
            replaced(hooks.PRINT_EXPRESSION, self._print_expression),
            replaced(hooks.SHOW_EXPRESSION, self._print_expression),
            # torch would run Triton's code generator on every node, twice, ahead of the real run.
            replaced(hooks.PRINT_FOR_DEVICE, lambda node: []),
            # torch warns of a node that it cannot print in full, and the user did not ask to print any.
            replaced(hooks.WARN_OF_NODE, lambda *args, **kwargs: None),
        ):
            return "".join(f"{node.debug_str()}\n\n\n" for node in nodes)

    def _print_body(self, block: Any, name: str = "block") -> str:
        content = [(node.target, node.args, node.kwargs) for node in block.graph.nodes]
        printed, text = self._bodies.get(block.graph, (None, ""))
        if printed != content:
            text = _FREES.sub("", block.graph.python_code("self").src.strip())
            self._bodies[block.graph] = content, text
        return text.replace("def forward(", f"def {name}(")
