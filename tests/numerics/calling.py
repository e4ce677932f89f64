"""What the tests of `compare` share. torch is imported late, since they skip without it."""

import dynascope


def compiled(function, **options):
    import torch

    return torch.compile(function, backend="aot_eager", **options)


def unguarded(function):
    return compiled(function, options={"guard_filter_fn": lambda guards: [False] * len(guards)})


def only_finding(function, *args):
    result = dynascope.compare(function, *args)
    assert not result.ok
    (finding,) = result.findings
    return finding
