"""One training step on Inductor, whose graph has a kernel and a library call each way."""

import sys

import torch

import dynascope


def layer(x, weight):
    y = x @ weight  # product
    y += 1
    return y.T[1:].sin()  # sine


with dynascope.prepare_debug(sys.argv[1]):
    torch.compile(layer)(torch.ones(4, 8), torch.ones(8, 8, requires_grad=True)).sum().backward()
