"""What the recorder costs where compiling is cheap, and no C++ compiler hides it."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

import dynascope
from benchmarks.measuring import Row, in_new_process

_SAMPLE_SECONDS = 0.004
_PARTS = {  # By how a file's path within the package begins.
    "recording/": "writing files and the manifest",
    "builder/": "full code and headers",
    "explorer/": "the page",
    "decompiler/": "decompiling and proving",
    "capture/dynamo/rendering": "decompiling and proving",
    "capture/dynamo/transformed": "decompiling and proving",
    "capture/fx/": "printing graphs",
    "capture/guards/": "reading guards",
}


def _part(frame: FrameType | None) -> str:
    """What the innermost frames of ours are doing. Hooks leave none on the stack while torch works."""
    package = os.path.dirname(dynascope.__file__) + os.sep
    codes = [each.f_code for each, _ in traceback.walk_stack(frame)] if frame else []
    ours = [code for code in codes if code.co_filename.startswith(package)]
    if ours and any(code.co_name == "<module>" for code in codes[: codes.index(ours[-1])]):
        return "imports"
    files = [code.co_filename.removeprefix(package) for code in ours]
    if any(file.startswith("explorer/") for file in files):
        return "the page"
    parts = (part for file in files for start, part in _PARTS.items() if file.startswith(start))
    return next(parts, "hooks and the rest" if ours else "")


def where_time_goes(name: str) -> dict[str, float]:
    """Each part's share of the captured run, by sampling it."""
    samples: Counter[str] = Counter()
    signal.signal(signal.SIGPROF, lambda _, frame: samples.update([_part(frame)]))
    globals()[name](True, _SAMPLE_SECONDS)
    return {part: count / samples.total() for part, count in samples.most_common() if part}


def _processor_seconds(work: Callable[[], object], captured: bool, sampling: float) -> float:
    """With capture's imports, its closing and its page."""
    import torch

    torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(2, requires_grad=True)).sum().backward()
    torch.compiler.reset()  # torch's own lazy imports are now out of both sides.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        used = sum(os.times()[:4])
        signal.setitimer(signal.ITIMER_PROF, sampling, sampling)
        with dynascope.prepare_debug(folder) if captured else contextlib.nullcontext():
            work()
        signal.setitimer(signal.ITIMER_PROF, 0)
        return sum(os.times()[:4]) - used


def gpt2_step(captured: bool, sampling: float = 0) -> float:
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=4, n_embd=64, n_head=2, n_positions=32, vocab_size=256)
    model = torch.compile(transformers.GPT2LMHeadModel(config), backend="aot_eager")
    tokens = torch.randint(256, (2, 16))
    return _processor_seconds(
        lambda: model(input_ids=tokens, labels=tokens).loss.backward(), captured, sampling
    )


def tiny_functions(captured: bool, sampling: float = 0) -> float:
    import torch

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tiny.py")
        file.write_text("".join(f"def f{n}(x):\n    return x.sin() + {n}\n\n\n" for n in range(200)))
        scope: dict[str, Any] = {"__name__": __name__}
        exec(compile(file.read_text(), str(file), "exec"), scope)
        functions = [torch.compile(scope[f"f{n}"], backend="eager") for n in range(200)]
        return _processor_seconds(
            lambda: [function(torch.ones(4)) for function in functions], captured, sampling
        )


def recompiles() -> list[int]:
    """The bytes that the process hands to the system, and the size of the dump."""
    import torch

    compiled = torch.compile(lambda x, name: x + len(name), backend="eager")
    limits = {"recompile_limit": 1000, "accumulated_recompile_limit": 1000}
    with tempfile.TemporaryDirectory() as folder, torch._dynamo.config.patch(limits):
        before = psutil.Process().io_counters().write_chars
        with dynascope.prepare_debug(folder):
            for number in range(501):
                compiled(torch.ones(4), f"name {number}")
        written = psutil.Process().io_counters().write_chars - before
        return [written, sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())]


def cost() -> Iterator[Row]:
    torch_version = f"torch {version('torch')}"
    for what, run, most in (
        ("GPT-2 at 4 layers on aot_eager", gpt2_step, 1.05),
        ("200 tiny functions on the eager backend", tiny_functions, 1.15),
    ):
        # A machine's speed drifts by more than capture adds, so the two sides run at the same time.
        with ThreadPoolExecutor(2) as pool:
            pairs = [list(pool.map(partial(in_new_process, run), (False, True))) for _ in range(5)]
        pairs.sort(key=lambda pair: pair[1] / pair[0])
        plain, watched = pairs[len(pairs) // 2]
        spread = " to ".join(f"{pair[1] / pair[0]:.2f}x" for pair in (pairs[0], pairs[-1]))
        detail = f"{watched:.2f} s and {plain:.2f} s, the median of pairs from {spread}; {torch_version}"
        if watched / plain > most:
            shares = in_new_process(where_time_goes, run.__name__)
            detail += "; of the time, " + ", ".join(f"{part} {share:.1%}" for part, share in shares.items())
        yield Row(f"Processor time of compiling {what} under capture", watched / plain, detail, at_most=most)
    written, size = in_new_process(recompiles)
    detail = f"{written / 1e6:.1f} MB and {size / 1e6:.1f} MB; {torch_version}"
    yield Row("Bytes written for 500 recompiles, against the dump's size", written / size, detail, at_most=3)
