"""Imports torch once, then forks for each line of JSON on its input: the arguments of `observe`."""

import gc
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

import torch
from unchanged.observing import observe


def warm_up():
    """Or each fork would do what a process does once, and in another order under capture."""
    for module in (
        "dynascope.live.observers",
        "dynascope.numerics.attaching",
        "torch._dynamo.compiled_autograd",
    ):
        importlib.import_module(module)
    torch.compile(lambda x: x.t().sum())(torch.ones(2, 2, requires_grad=True))
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    gc.collect()
    gc.freeze()
    gc.disable()  # When it runs depends on how much has been allocated, which any observer changes.


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    warm_up()
    for line in sys.stdin:
        *arguments, folder = json.loads(line)
        if not os.fork():
            try:
                Path(folder, "seen.json").write_text(json.dumps(observe(*arguments, Path(folder))), "utf-8")
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        print(os.wait()[1], file=answers, flush=True)


if __name__ == "__main__":
    main()
