"""Runs parts of torch's compiler on small graphs for the numerics checks, unseen by logs and the dump."""

from __future__ import annotations

import contextvars
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from dynascope.numerics.aside import aside
from dynascope.numerics.call import Modes, copy_all
from dynascope.numerics.code import Code, Excerpt, Piece
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import foreign


class Recompiler:
    def __init__(self) -> None:
        self._kernels: dict[tuple[Any, ...], Any] = {}

    def decompose(self, excerpt: Excerpt, table: dict[Any, Any]) -> Any:
        code = Code(excerpt.graph)
        with aside():
            function = torch.func.functionalize(lambda *args: code.run(args))
            return foreign(make_fx(function, table, tracing_mode="fake"), *copy_all(excerpt.inputs)).graph

    def functionalize(self, code: Code, *args: Any) -> Any:
        from torch._functorch.aot_autograd import aot_function

        modes = Modes.now()
        with aside(), modes.applied():
            return foreign(aot_function(lambda *given: code.run(given), lambda graph, _: graph), *args)

    def compile(self, excerpt: Excerpt, like: Piece) -> Piece:
        code = Code(excerpt.graph)
        piece = Piece(like.direction, code, inductor_settings=like.inductor_settings)
        inputs = copy_all(excerpt.inputs)
        with aside():
            module = foreign(make_fx(lambda *args: code.run(args), tracing_mode="fake"), *inputs)
            keep_output(piece, _inductor(module, like.inductor_settings or {}))
        return piece

    def random(self, op: Any, args: Any) -> Any:
        """An element depends only on the seed and its flat index, so one kernel serves every shape."""
        if dispatch.base_name(op) == "inductor_random":
            (shape, seed, mode), bounds = args, ()
        else:
            (*bounds, shape, seed), mode = args, None

        def sample(like: Any, seeds: Any) -> Any:
            seed = torch.ops.prims.inductor_lookup_seed.default(seeds, 0)
            return (op(like.shape, seed, mode) if mode else op(*bounds, like.shape, seed),)

        like = torch.empty(shape, dtype=torch.uint8, device=seed.device)
        return self._pointwise((mode, *bounds), sample, {}, like, seed.reshape(1).clone())

    def test(self, values: Any, dtype: Any, op: Any, threshold: float, settings: dict[str, Any]) -> Any:
        def test(flat: Any) -> Any:
            return (op(torch.ops.prims.convert_element_type.default(flat, dtype), threshold),)

        return self._pointwise((dtype, op, threshold), test, settings, values)

    def _pointwise(self, key: Any, function: Any, settings: dict[str, Any], first: Any, *rest: Any) -> Any:
        """`function` on a flattened `first`, through a kernel that is compiled once for every size."""
        if (key, first.device) not in self._kernels:
            with aside():
                module = make_fx(function, tracing_mode="symbolic")(first.new_empty(4099), *rest)
                self._kernels[key, first.device] = _inductor(module, settings)
        # A kernel with a symbolic size takes it to be at least two.
        flat = first.flatten() if first.numel() > 1 else torch.cat([first.flatten(), first.new_zeros(2)])
        (values,) = self._kernels[key, first.device]([flat, *rest])
        return values[: first.numel()].reshape(first.shape)


def _inductor(module: Any, settings: dict[str, Any]) -> Any:
    from torch._inductor import compile_fx, config

    quiet = {"fx_graph_cache": False, "fx_graph_remote_cache": False, "trace.enabled": False}
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    wanted = {**settings, **quiet, "triton.cudagraphs": False}
    # torch takes a setting that was patched, and then put back, for one that the user has set.
    changes = {name: value for name, value in wanted.items() if getattr(config, name) != value}
    patched = config.patch(changes)(foreign)
    return contextvars.copy_context().run(patched, compile_fx.compile_fx_inner, module, inputs)


def inductor_settings() -> dict[str, Any]:
    """Those in force that are not the defaults, as `torch.compile(options=...)` makes them."""
    from torch._inductor import config

    entries = (
        (name, entry)
        for name, entry in config._config.items()
        if not getattr(entry, "alias", None) and not getattr(entry, "deprecated", False)  # Reading one warns.
    )
    values = ((name, getattr(config, name), entry.default) for name, entry in entries)
    return {name: value for name, value, default in values if value is not default and value != default}


def keep_output(piece: Piece, output: Any) -> None:
    piece.compiled = output
    piece.source = getattr(output, "source_code", None) or ""
    piece.constants = dict(getattr(output, "constants", None) or {})
