"""The private parts of torch's dispatcher and autograd engine that the numerics checks stand on."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

Tensor = Any

_EFFECTS = (
    "_print",
    "print",
    "with_effects",
    "call_torchbind",
    "invoke_leaf_function",
    "resize_storage_bytes_",
)


def foreign(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call an operator, a compiler or compiled code, which may fail in any way."""
    return function(*args, **kwargs)


def is_foreign(error: Exception) -> bool:
    """Whether it comes from such a call. Lenses run inside those, so the innermost frame of ours decides."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    ours = [frame for frame in frames if str(frame.f_globals.get("__name__")).startswith("dynascope.")]
    return ours[-1].f_code is foreign.__code__


class Lens(TorchDispatchMode):  # type: ignore[misc]
    """Sees every operator that runs inside it, below autograd. The lens entered last sees it first."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(issubclass(kind, _distributed_types()) for kind in types):
            return NotImplemented  # It comes back as operators on the local tensors.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return foreign(op, *args, **kwargs or {})  # DTensor is working out a result's shape.
        try:
            return self.call(op, args, kwargs or {})
        except TypeError as error:  # In `a + b`, torch would swallow it and raise one that hides our bug.
            if is_foreign(error):
                raise
            raise RuntimeError(f"TypeError: {error}") from error

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def _distributed_types() -> tuple[type, ...]:
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return (kind,) if kind else ()


def is_distributed(value: object) -> bool:
    return issubclass(type(value), _distributed_types())


def local(value: Any) -> Any:
    """A DTensor's part on this rank; anything else as it is."""
    return value._local_tensor if is_distributed(value) else value


def like(part: Tensor, original: Tensor) -> Tensor:
    """The inverse of `local`: `part`, distributed as `original` is."""
    if not is_distributed(original):
        return part
    spec = original._spec
    spec = type(spec)(spec.mesh, spec.placements, spec.tensor_meta._replace(dtype=part.dtype))
    if getattr(original._spec, "shard_order", None) is not None:
        spec.shard_order = original._spec.shard_order
    return type(original)(part, spec, requires_grad=False)


def is_collective(op: Any) -> bool:
    return any(word in getattr(op, "namespace", "") for word in ("c10d", "_dtensor", "symm_mem"))


def register_inductor_operators() -> None:
    """Even a captured graph can hold some, such as `prims.fma`."""
    import_module("torch._inductor.inductor_prims")


def leaves(tree: Any) -> list[Any]:
    return list(pytree.tree_leaves(tree))


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_leaves(kind: Any, function: Callable[[Any], Any], tree: Any) -> Any:
    return pytree.tree_map_only(kind, function, tree)


def is_operator(target: object) -> bool:
    """Whether `target` is one overload of an operator, as opposed to a function or a higher-order one."""
    return isinstance(target, torch._ops.OpOverload)


def is_custom(target: object) -> bool:
    """Whether `target` is an operator, or a set of overloads, outside torch's core namespaces."""
    if not isinstance(target, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return False
    return str(target).partition(".")[0] not in ("aten", "prims", "prim", "profiler", "inductor")


def base_name(op: Any) -> str:
    """`add_` for `aten.add_.Tensor`."""
    return str(getattr(op, "__name__", op)).partition(".")[0]


def named_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    names = [a.name for a in op._schema.arguments] if is_operator(op) else map(str, range(len(args)))
    return {**dict(zip(names, args, strict=False)), **kwargs}


def written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The arguments that the operator changes in place."""
    if not is_operator(op):
        return []
    names = [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]
    if not names and "batch_norm" not in base_name(op):
        return []
    given = named_arguments(op, args, kwargs)
    if given.get("training") and not base_name(op).endswith(("_functional", "_backward")):
        names += ["running_mean", "running_var"]  # Batch norm's schema does not own up to these.
    return tensors([given.get(name) for name in names])


def unaliased_arguments(op: Any) -> list[str]:
    """Those that, by its schema, an operator neither changes nor returns a view of."""
    return [argument.name for argument in op._schema.arguments if argument.alias_info is None]


def is_mutating(op: Any) -> bool:
    return is_operator(op) and bool(op._schema.is_mutable)


def has_effects(target: Any) -> bool:
    """Whether running a graph's operator once more could be noticed, or could wait for other ranks."""
    home = f"{getattr(target, 'namespace', '')} {getattr(target, '__module__', '')} {target}"
    if "c10d" in home or "torch.distributed" in home or "symm_mem" in home:
        return True
    return base_name(target) in _EFFECTS or getattr(target, "namespace", "") == "fsdp"


def storage_id(tensor: Tensor) -> int:
    tensor = local(tensor)
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def identity(tensor: Tensor) -> tuple[Any, ...]:
    """The memory that a dense tensor shows, and how."""
    return storage_id(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def keeping_version(tensor: Tensor) -> Any:
    """A context that puts the tensor's count of in-place changes back on exit."""
    return nullcontext() if tensor.is_inference() else torch.autograd._unsafe_preserve_version_counter(tensor)


def is_plain(tensor: Tensor) -> bool:
    """Whether it is a dense tensor that holds its own numbers."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        and not is_freed(tensor)
    )


def extent(tensor: Tensor) -> int:
    """How many elements of its storage a tensor spans."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0


def is_freed(tensor: Tensor) -> bool:
    """Whether its storage has been resized to less than it spans. That leaves its version as it was."""
    tensor = local(tensor)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not torch._C._has_storage(tensor):
        return False
    if tensor.is_nested or tensor.is_quantized or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return False
    span = extent(tensor)
    return bool(
        span and (tensor.storage_offset() + span) * tensor.itemsize > tensor.untyped_storage().nbytes()
    )


def next_sequence_number() -> int:
    """The number that this thread's next autograd node will get."""
    return int(torch.autograd._get_sequence_nr())


def running_autograd_node() -> tuple[int, str]:
    """Its sequence number and name; -1 outside a backward pass."""
    node = torch._C._current_autograd_node()
    return (-1, "") if node is None else (node._sequence_nr(), node.name())


def is_leaf(tensor: Tensor) -> bool:
    try:
        return bool(tensor.is_leaf)
    except RuntimeError:  # A view that was made under no_grad, and whose base has changed since.
        return False


def hook_tables(tensor: Tensor) -> list[dict[int, Any]]:
    """Those of `register_hook` and its kin, by the number of each hook's handle."""
    return list(filter(None, [tensor._backward_hooks, tensor._post_accumulate_grad_hooks]))


def made_in(tensor: Tensor, numbers: range) -> bool:
    try:
        return tensor.grad_fn is not None and tensor.grad_fn._sequence_nr() in numbers
    except RuntimeError:  # As in `is_leaf`.
        return False


def _nodes(outputs: list[Tensor], numbers: range) -> list[Any]:
    found: dict[Any, None] = {}
    pending = [t.grad_fn for t in outputs if made_in(t, numbers)]
    while pending:
        node = pending.pop()
        if node is not None and node not in found and node._sequence_nr() in numbers:
            found[node] = None
            pending += [following for following, _ in node.next_functions]
    return list(found)


def exits(outputs: list[Tensor], numbers: range) -> list[tuple[Any, int]]:
    """Where gradients leave the autograd nodes with these sequence numbers: (node, index of its edge)."""
    return [
        (node, index)
        for node in _nodes(outputs, numbers)
        for index, (following, _) in enumerate(node.next_functions)
        if following is not None and following._sequence_nr() not in numbers
    ]


def after_backward(callback: Callable[[], None]) -> None:
    """Have the backward pass that is running now call `callback` when it has finished."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def backward_keeps_graph() -> bool:
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def compiles_backward() -> bool:
    """Whether compiled autograd is on, which would trace any hook of ours."""
    from torch._dynamo import compiled_autograd, config

    return bool(compiled_autograd.compiled_autograd_enabled or config.compiled_autograd)


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides what runs inside from the job's own modes, such as a FLOP counter."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


@contextmanager
def private_autograd() -> Iterator[None]:
    """Keeps autograd on this thread, and away from the job's checkpointing and anomaly detection."""
    with ExitStack() as stack:
        # Hooks of our own would serve too, but torch.func refuses to run under any.
        while job_hooks := torch._C._autograd._top_saved_tensors_default_hooks(True):
            torch._C._autograd._pop_saved_tensors_default_hooks()
            stack.callback(torch._C._autograd._push_saved_tensors_default_hooks, *job_hooks)
        stack.enter_context(_leaving_transforms())
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        check_nan = torch.is_anomaly_check_nan_enabled()
        stack.enter_context(torch.autograd.set_detect_anomaly(False, check_nan=check_nan))
        yield


@contextmanager
def _leaving_transforms() -> Iterator[None]:
    """A graph enters and leaves torch.func's levels by plain calls, so one that fails stays inside them."""
    functorch, autograd, forward_ad = torch._C._functorch, torch._C._autograd, torch.autograd.forward_ad
    depth, level = functorch.get_dynamic_layer_stack_depth(), forward_ad._current_level
    allows_hooks, has_forward_grad = (
        autograd._saved_tensors_hooks_is_enabled(),
        torch._C._is_fwd_grad_enabled(),
    )
    allows_in_place = functorch.get_inplace_requires_grad_allowed()
    try:
        yield
    finally:
        functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)
        functorch.set_inplace_requires_grad_allowed(allows_in_place)
        torch._C._set_fwd_grad_enabled(has_forward_grad)
        while forward_ad._current_level > level:
            forward_ad.exit_dual_level()
        if allows_hooks:
            autograd._saved_tensors_hooks_enable()


@contextmanager
def uncompiled_backward(
    outputs: list[Tensor], numbers: range, stand_in: Callable[[Any], Callable[..., Any]]
) -> Iterator[None]:
    """AOTAutograd compiles a backward graph on first use. Inside, it runs `stand_in(graph)` instead."""
    from torch._functorch.aot_autograd import make_boxed_func

    with ExitStack() as stack:
        for kind in {getattr(node, "_forward_cls", None) for node in _nodes(outputs, numbers)}:
            if kind and getattr(kind, "compiled_bw", True) is None:
                compiler = inspect.getclosurevars(kind._backward_impl).nonlocals.get("backward_compiler")
                function = make_boxed_func(stand_in(kind._lazy_backward_info.bw_module))
                for owner in filter(None, [kind, compiler]):
                    stack.callback(setattr, owner, "compiled_bw", owner.compiled_bw)
                    owner.compiled_bw = function
        yield
