"""What the numerics tests share. torch is imported late, since they skip without it."""

import dynascope


def compiled(function, **options):
    import torch

    return torch.compile(function, backend="aot_eager", **options)


def unguarded(function):
    return compiled(function, options={"guard_filter_fn": lambda guards: [False] * len(guards)})


def aot_with(decompositions=None, **options):
    from functorch.compile import nop
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(fw_compiler=nop, decompositions=decompositions, **options)


def skipping(method):
    """A backend that leaves out each call of this tensor method."""

    def backend(gm, inputs):
        for node in gm.graph.find_nodes(op="call_method", target=method):
            node.replace_all_uses_with(node.args[0])
        gm.recompile()
        return gm

    return backend


def only_finding(function, *args):
    result = dynascope.compare(function, *args)
    assert not result.ok
    (finding,) = result.findings
    return finding
