"""What capture costs while torch compiles, and after it has ended."""

from __future__ import annotations

import contextlib
import gc
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import dynascope
from benchmarks.measuring import Row, fastest, in_new_process


def first_training_step(layers: int, options: dict[str, bool] | None) -> float:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=layers, n_embd=64, n_head=2, n_positions=32, vocab_size=256)
    model = torch.compile(transformers.GPT2LMHeadModel(config))
    tokens = torch.randint(256, (2, 16))
    # A kernel of another model takes the one-off probes of the C++ compiler out of both sides.
    torch.compile(lambda x: x.sin() + 1)(torch.ones(8))
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with contextlib.nullcontext() if options is None else dynascope.prepare_debug(folder, **options):
            model(input_ids=tokens, labels=tokens).loss.backward()
        return time.perf_counter() - started


def cold_step(layers: int, options: dict[str, bool] | None) -> float:
    with tempfile.TemporaryDirectory() as cache:
        env = {"TORCHINDUCTOR_CACHE_DIR": cache, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        return float(in_new_process(first_training_step, layers, options, env=env))


def cold_compile() -> Iterator[Row]:
    return _cold("under capture", {}, ((2, 10), (20, 2)), 1.1)


def with_passes() -> Iterator[Row]:
    return _cold("with --passes", {"passes": True}, ((2, 10),), 1.15)


def _cold(
    how: str, options: dict[str, bool], sizes: Sequence[tuple[int, int]], limit: float
) -> Iterator[Row]:
    versions = f"torch {version('torch')}, transformers {version('transformers')}"
    for layers, rounds in sizes:
        # One compile varies by more than capture adds, so many are added up, each side first in turn.
        # Running the two at once would flatter the slower, which has the machine to itself at its end.
        plain, watched = list[float](), list[float]()
        for turn in range(rounds):
            for times, given in [(plain, None), (watched, options)][:: -1 if turn % 2 else 1]:
                times.append(cold_step(layers, given))
        ratios = [after / before for before, after in zip(plain, watched, strict=True)]
        detail = (
            f"{sum(watched) / rounds:.1f} s and {sum(plain) / rounds:.1f} s, "
            f"the means of {rounds} pairs from {min(ratios):.2f}x to {max(ratios):.2f}x"
        )
        measure = f"Cold Inductor compile of GPT-2 at {layers} layers {how}, against no capture"
        yield Row(measure, sum(watched) / sum(plain), f"{detail}; {versions}", at_most=limit)


def calls_and_survivors() -> list[float]:
    import torch

    def compiled_twin() -> Any:
        namespace: dict[str, Any] = {"__name__": __name__}
        exec("def f(x):\n y = x + 1\n if y.sum() > 0:\n  y = y * 2\n return y - x", namespace)
        function = torch.compile(namespace["f"], backend="eager")
        function(argument)
        return function

    def survivors(context: contextlib.AbstractContextManager[Any]) -> int:
        model, batch = torch.nn.Linear(4, 4), torch.ones(2, 4)
        references = [weakref.ref(each) for each in (model, model.weight, batch)]
        with context:
            torch.compile(lambda module, x: module(x).sum(), backend="aot_eager")(model, batch).backward()
        del model, batch
        gc.collect()
        return sum(reference() is not None for reference in references)

    argument = torch.ones(4)
    plain = compiled_twin()
    kept_by_torch = survivors(contextlib.nullcontext())
    with tempfile.TemporaryDirectory() as folder:
        kept = survivors(dynascope.prepare_debug(folder))
        with dynascope.prepare_debug(folder):
            watched = compiled_twin()
    calls = range(1000)
    times = fastest(
        lambda: [plain(argument) for _ in calls], lambda: [watched(argument) for _ in calls], rounds=30
    )
    return [*(seconds / len(calls) for seconds in times), kept, kept_by_torch]


def afterwards() -> Iterator[Row]:
    torch_version = version("torch")
    plain, watched, kept, kept_by_torch = in_new_process(calls_and_survivors)
    detail = f"{watched * 1e6:.1f} µs and {plain * 1e6:.1f} µs; torch {torch_version}"
    yield Row(
        "A compiled call after capture, against one never captured", watched / plain, detail, at_most=1.03
    )
    detail = f"of a module, its weight and its input, {kept} survive; {kept_by_torch} without capture"
    yield Row(
        "Tensors and modules that capture keeps alive", kept - kept_by_torch, detail, at_most=0, unit=""
    )
