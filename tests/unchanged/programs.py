"""Programs that must not be able to tell whether they are observed. `@program` adds one.

What a program returns is compared, and so is each `called(...)`.
"""

import collections
import dataclasses
import logging
import os
import random
import traceback
import warnings

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

PROGRAMS = {}
CALLS = []
log = logging.getLogger("job")


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def called(name):
    CALLS.append(name)


def eager(function, **options):
    return torch.compile(function, backend="eager", **options)


def aot(function, **options):
    return torch.compile(function, backend="aot_eager", **options)


def train(model, compiled, steps):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(compiled(torch.randn(4, 3)).square().mean())
        losses[-1].backward()
        optimizer.step()
    return losses, model.state_dict(), [parameter.grad for parameter in model.parameters()]


@program
def training():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Dropout(0.4))
    model[0].weight.register_hook(lambda gradient: called("tensor hook"))
    model[0].weight.register_post_accumulate_grad_hook(lambda weight: called("accumulated"))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: called("pack") or t.detach(), lambda t: t):
        return train(model, aot(model), 5)


@program
def breaks_and_side_effects():
    def step(x, history, state):
        x.add_(random.random())
        history.append(x.sum())
        print("before", len(history))
        state["mean"] = x.mean()
        log.warning("in the middle")
        return x.sin() if x.sum() > 3 else x.cos()

    x, history, state, compiled = torch.ones(2), [], {}, eager(step)
    return [compiled(x, history, state) for _ in range(2)], x, history, state


class Config:
    def __init__(self, scale):
        self._scale = scale

    @property
    def scale(self):
        called("property")
        return self._scale

    def __getattr__(self, name):
        called(f"__getattr__ {name}")
        if name == "shift":
            return 1
        raise AttributeError(name)

    def __repr__(self):
        called("__repr__")
        return "Config()"


class Recent(collections.OrderedDict):
    def __getitem__(self, key):
        called("__getitem__")
        self.move_to_end(key)
        return collections.OrderedDict.__getitem__(self, key)


@program
def recompiles_over_objects_with_hooks():
    def loss(is_training, x, config, weights, table):
        return (
            x * config.scale * config.shift * weights["aux"] * table["a"] if is_training else x + len(weights)
        )

    compiled, x, results = eager(loss), torch.ones(2), []
    first = Config(2)
    first.shift = 5
    for is_training, config, keys in [
        (True, first, ["aux"]),
        (False, Config(2), ["main"]),
        (True, Config(3), []),
    ]:
        weights, table = collections.defaultdict(float, dict.fromkeys(keys, 0.5)), Recent(a=2, b=3)
        results += [compiled(is_training, x, config, weights, table), dict(weights), list(table)]
    return results


class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, kinds, args=(), kwargs=None):
        if not torch.compiler.is_compiling():
            called(f"__torch_function__ {function}")
        return super().__torch_function__(function, kinds, args, kwargs or {})


@program
def a_tensor_subclass():
    compiled = eager(lambda x: x * 2, dynamic=False)
    return [compiled(torch.ones(size).as_subclass(Logged)).tolist() for size in (2, 3)]


class Counting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        if not torch.compiler.is_compiling():
            called(f"mode {function}")
        return function(*args, **(kwargs or {}))


@program
def under_a_function_mode():
    compiled, inputs = eager(lambda x: x.sin() + 1, dynamic=False), [torch.ones(2), torch.ones(3)]
    with Counting():
        return [compiled(x) for x in inputs]


@dataclasses.dataclass
class Backend:
    def __call__(self, graph, inputs):
        called("backend")
        return graph.forward

    def __repr__(self):
        called("backend's __repr__")
        return "Backend()"

    __hash__ = object.__hash__


@program
def dynamic_shapes_and_the_recompile_limit():
    compiled = torch.compile(lambda x, name: x[1:] * len(name), backend=Backend())
    with torch._dynamo.config.patch(recompile_limit=3):
        return [compiled(torch.ones(size), name) for size, name in zip((3, 4, 5, 5, 5), "aabcd", strict=True)]


@program
def warning():
    def step(x):
        x = x + 1
        warnings.warn("from the function", stacklevel=1)
        warnings.warn("from its caller", stacklevel=2)
        return torch.nn.functional.softmax(x) + x[:1].std()  # torch warns of both, as they run.

    compiled = eager(step, dynamic=False)
    return [compiled(torch.ones(size)) for size in (2, 2, 3)]


@program
def an_exception_in_a_graph():
    compiled = aot(lambda x, index: x[index] + 1)
    compiled(torch.ones(2), torch.tensor([1]))
    compiled(torch.ones(2), torch.tensor([7]))


@program
def an_exception_in_a_backend():
    def failing(graph, inputs):
        raise ValueError("no code for this graph")

    torch.compile(lambda x: x + 1, backend=failing)(torch.ones(2))


@program
def a_forbidden_recompile():
    compiled = eager(lambda x: x + 1)
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled(torch.ones(2)), compiled(torch.ones(2, 2))


@program
def nan_in_a_checkpoint():
    def step(x):
        return checkpoint(lambda x: (x - 1).sqrt(), x, use_reentrant=False).sum()

    x = torch.tensor([0.0, 2.0], requires_grad=True)
    loss = aot(step)(x)
    loss.backward()
    return loss, x.grad


@program
def weights_freed_after_use():
    weight, compiled = torch.ones(64, requires_grad=True), aot(lambda x, weight: (x + weight).sum())
    for step in range(5):
        weight.untyped_storage().resize_(weight.nbytes)
        weight.data.fill_(1)
        loss = compiled(torch.ones(64), weight)
        weight.untyped_storage().resize_(0)
        (loss * (torch.nan if step == 4 else 1)).backward()
    return weight.grad


@program
def compiled_autograd_around_backward_alone():
    x = torch.ones(2, requires_grad=True)
    loss = aot(lambda x: x.sin().sum())(x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    return x.grad


@program
def compiled_autograd_inside_a_function():
    model = nn.Linear(2, 2)
    with torch._dynamo.config.patch(compiled_autograd=True):
        aot(lambda x: model(x).sum().backward())(torch.ones(2))
    return model.weight.grad


@program
def inductor_with_dropout():
    x = torch.ones(8, requires_grad=True)
    y = torch.compile(lambda x: nn.functional.dropout(x, 0.5))(x)
    y.sum().backward()
    return y, x.grad, sorted(name for name in os.environ if "TORCH" in name)


@program
def caught_at_run_time():
    compiled = aot(lambda x, index: x.sin()[index])
    try:
        compiled(torch.ones(3), torch.tensor([7]))
    except IndexError as error:
        frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        return (
            error.args,
            vars(error),
            repr(error.__context__),
            frames[:3],
            compiled(torch.ones(9), torch.tensor([7])),
        )


@program
def exports():
    class Positives(nn.Module):
        def forward(self, x, branch):
            kept = x[x > 0]
            return kept * 2 if branch and len(kept) else kept + torch.ones(4).view(x.shape).sum()

    seen, x = [], torch.ones(4)
    for branch, shapes in ((False, None), (True, None), (False, ({0: torch.export.Dim("n")}, None))):
        try:
            seen.append(
                torch.export.export(Positives(), (x, branch), dynamic_shapes=shapes).module()(x, branch)
            )
        except Exception as error:
            seen.append(type(error).__name__)
    return seen


@program
def failures_while_tracing():
    seen = []
    for function in (lambda x: x.exp().add_(1), lambda x: x.sin() @ torch.ones(5)):
        try:
            aot(function)(torch.ones(2, requires_grad=True))
        except Exception as error:
            seen.append(type(error).__name__)
    return seen


@program
def a_log_record_from_a_graph_break():
    class Places(logging.Filter):
        def filter(self, record):
            called(f"{record.filename}:{record.lineno} in {record.funcName}")

    def step(x):
        y = x + 1
        log.warning("halfway")
        return y * 2

    log.addFilter(Places())
    return eager(step)(torch.ones(2))


@program
def hooks_of_a_subclass():
    class Wrapper(torch.Tensor):
        @staticmethod
        def __new__(cls, inner):
            return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

        def __init__(self, inner):
            self.inner = inner

        def __tensor_flatten__(self):
            return ["inner"], None

        @staticmethod
        def __tensor_unflatten__(parts, *_):
            return Wrapper(parts["inner"])

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if not torch.compiler.is_dynamo_compiling() and function == torch.Tensor.device.__get__:
                called("device")
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))

        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            return Wrapper(function(args[0].inner, *args[1:]))

    return eager(lambda x: x.sin())(Wrapper(torch.ones(2))).inner
