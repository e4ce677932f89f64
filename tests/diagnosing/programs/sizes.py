"""One reason to recompile in each function. A comment names the line that `dynascope why` must blame."""

import sys

import torch
from torch import nn

import dynascope


def compiled(fn, **options):
    return torch.compile(fn, backend="eager", **options)


@torch.library.custom_op("sizes::row_sums", mutates_args=())
def row_sums(x: torch.Tensor) -> torch.Tensor:
    return x.sum(1)


def empty_rows(x):
    return x.new_empty(len(x))  # fake kernel


row_sums.register_fake(lambda x: empty_rows(x))


def through_operator(x):
    y = x + 1
    return row_sums(y)


def halve_for_each_row(x):
    for _ in range(x.shape[0]):  # helper
        x = x / 2
    return x


def through_helper(x):
    y = x + 1
    return halve_for_each_row(y)


def equal_then_pinned(x, y):
    z = x + y
    return z * [1, 2, 3, 4, 5, 6, 7, 8][z.shape[0]]  # equal then pinned


def first_change(x):
    return x * 2  # not yet dynamic


def kept_static(x):
    return x * 2  # static


def single(x):
    return x * 2  # zero or one


def square(x):
    return x * 2  # shared symbol


def two_tests(x):
    y = x + 1
    if y.shape[0] < 100:
        y = y + 1
    if y.shape[0] % 4 == 0:  # condition
        y = y * 2
    return y


def one_value(x):
    y = x + 1
    return y * 2 if y.shape[0] == 8 else y  # one value


def phases(cache, decoding, scale):
    return cache * scale if decoding else -cache  # phases


class Block(nn.Module):
    def forward(self, x):
        return x * self.depth  # instances


class Counter(nn.Module):
    def forward(self, x):
        return x * self.steps  # one object


def main():
    for function, options, shapes in [
        (through_operator, {"dynamic": True}, [(5, 3), (6, 3), (7, 3)]),
        (through_helper, {}, [(2,), (3,), (4,)]),
        (first_change, {}, [(2,), (3,), (4,)]),
        (kept_static, {"dynamic": False}, [(2,), (3,), (4,)]),
        (single, {"dynamic": True}, [(5,), (1,)]),
        (square, {"dynamic": True}, [(5, 5), (5, 6)]),
        (two_tests, {"dynamic": True}, [(8,), (9,)]),
        (one_value, {"dynamic": True}, [(8,), (9,)]),
    ]:
        for shape in shapes:
            compiled(function, **options)(torch.ones(shape))
    for size in (3, 4, 5):
        compiled(equal_then_pinned)(torch.ones(size), torch.ones(size))

    # The last call is one flag away from the newest entry, and one size away from its own.
    for size, decoding in ((4, True), (6, False), (6, True)):
        compiled(phases, dynamic=False)(torch.ones(size), decoding, 2)

    blocks, counter = [Block(), Block()], Counter()
    for number, block in enumerate(blocks, 2):
        block.depth = counter.steps = number
        compiled(block)(torch.ones(2))
        compiled(counter)(torch.ones(2))

    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = torch.optim.Adam([weight], lr=0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = compiled(optimizer.step)
    for _ in range(2):
        step()  # scheduler
        scheduler.step()


with dynascope.prepare_debug(sys.argv[1]):
    main()
