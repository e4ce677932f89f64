"""One cause in each function. A comment names the line that `dynascope why` must blame."""

import contextlib
import enum
import logging
import sys
import time

import torch
from torch.utils.flop_counter import FlopCounterMode

import dynascope

log = logging.getLogger("causes")
FACTOR = "a"


def compiled(fn, **options):
    return torch.compile(fn, **{"backend": "eager", **options})


def branch(x):
    y = x + 1
    if y.sum() > 0:  # branch
        return y * 2
    return y * 3


def printing(x):
    y = x + 1
    print("halfway")  # print
    return y * 2


def item(x):
    y = x + 1
    return y * y.sum().item()  # item


def unsupported(x):
    y = x + 1
    time.sleep(0)  # unsupported
    return y * 2


def leaf(x):
    y = x + 1
    torch._dynamo.graph_break()  # nested
    log.debug("after")  # logger
    return y * 2


def middle(x):
    return leaf(x - 1) + 1  # middle


def nested(x):
    return middle(x * 2) + 1  # outer


def loop(x):
    for _ in range(2):
        x = x + 1
        print("again")  # loop
    return x


def in_try(x):
    y = x + 1
    try:
        print("careful")  # try
    finally:
        y = y * 2
    return y


class Timer:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False


def in_with(x):
    y = x + 1
    with Timer():
        print("timed")  # with
    return y


@torch.compiler.disable
def opaque(x):
    return x - 1


def disabled(x):
    return opaque(x + 1) * 2  # disabled


def shape(x):
    return x * 2  # shape


def dtype(x):
    return x * 2  # dtype


def scalar(x, n):
    y = x + 1
    return y * n  # scalar


def length(x, items):
    y = x + 1
    return y * len(items)  # length


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 2

    def forward(self, x):
        y = x + 1
        return y * self.scale  # attribute


def grad_mode(x):
    return x * 2


def autocast(x):
    return x * 2


def default_dtype(x):
    return x * 2


def stride(x):
    return x * 2  # stride


def requires_grad(x):
    return x * 2  # requires_grad


def device(x):
    return x * 2  # device


def condition(x):
    y = x + 1
    if y.shape[0] > 4:  # condition
        return y * 2
    return y


def global_value(x):
    y = x + 1
    return y * 2 if FACTOR == "a" else y  # global


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


def member(x, mode):
    y = x + 1
    return y * 2 if mode is Mode.FAST else y  # enum


def callback(x, activation):
    y = x + 1
    return activation(y)  # callback


def optional(x, bias):
    y = x + 1
    return y if bias is None else y + bias  # optional


def keys(x, options):
    y = x + 1
    return y * 2 if "double" in options else y  # keys


def aliasing(a, b):
    return a + b  # aliasing


def cascade(x):
    y = x.flatten()  # cascade
    torch._dynamo.graph_break()  # cascade break
    return y.repeat(2) + 1


def limit(x, name):
    y = x + 1
    return y * len(name)  # limit


def failing_backend(graph, inputs):
    raise RuntimeError("no code for this graph")  # failing


def failing(x):
    return x * 2


def one_graph(x):
    y = x + 1
    print("not allowed")  # fullgraph
    return y


def counted(x):  # dispatch mode
    return x * 2


def no_tensors(n):  # no tensors
    return n + 1


def main():
    global FACTOR
    x = torch.ones(4)
    for function in (branch, printing, item, unsupported, loop, in_try, in_with, disabled):
        compiled(function)(x)
    compiled(nested)(x)  # nested call

    for function, first, second in [
        (shape, [torch.ones(4, 8)], [torch.ones(6, 8)]),
        (dtype, [x], [x.double()]),
        (scalar, [x, 2], [x, 3]),
        (length, [x, [1, 2]], [x, [1, 2, 3]]),
        (stride, [torch.ones(3, 3)], [torch.ones(3, 3).t()]),
        (requires_grad, [x], [torch.ones(4, requires_grad=True)]),
        (device, [x], [x.to("meta")]),
        (member, [x, Mode.FAST], [x, Mode.EXACT]),
        (callback, [x, torch.sin], [x, torch.cos]),
        (optional, [x, None], [x, x + 1]),
        (keys, [x, {}], [x, {"double": True}]),
        (aliasing, [x, x + 1], [x, x]),
        (cascade, [torch.ones(2, 3)], [torch.ones(5, 3)]),
    ]:
        function = compiled(function)
        function(*first)
        function(*second)

    module = Scaled()
    function = compiled(module)
    for module.scale in (2, 3, 5):
        function(x)

    function = compiled(grad_mode)
    function(x)
    with torch.no_grad():
        function(x)  # grad_mode

    function = compiled(autocast)
    function(x)
    with torch.autocast("cpu"):
        function(x)  # autocast

    function = compiled(default_dtype)
    function(x)
    torch.set_default_dtype(torch.float64)
    function(x)  # default_dtype
    torch.set_default_dtype(torch.float32)

    function = compiled(condition, dynamic=True)
    function(torch.ones(8))
    function(torch.ones(3))

    function = compiled(global_value)
    function(x)
    FACTOR = "b"
    function(x)

    with torch._dynamo.config.patch(recompile_limit=2):
        function = compiled(limit)
        for name in ("a", "bb", "ccc", "dddd"):
            function(x, name)

    with torch._dynamo.config.patch(suppress_errors=True):
        compiled(failing, backend=failing_backend)(x)
    with contextlib.suppress(torch._dynamo.exc.Unsupported):
        compiled(one_graph, fullgraph=True)(x)
    with FlopCounterMode(display=False):
        compiled(counted)(x)
    compiled(no_tensors)(1)


with dynascope.prepare_debug(sys.argv[1]):
    main()
