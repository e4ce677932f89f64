"""What the profile costs, and how true its times and the saved bytes are."""

from __future__ import annotations

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any

import dynascope
from benchmarks.measuring import Row, in_new_process
from dynascope.recording import load

PAIRS, CALLS, STEPS = 100, 2000, 3
PROCESS_PAIRS = 5  # Two like processes can differ by a microsecond a call, for as long as they run.


def gpt2_forward() -> Callable[[], Any]:
    import torch
    import transformers

    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_embd=256, n_head=4, n_positions=128, vocab_size=1024)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(1024, (2, 64))
    compiled = torch.compile(model)
    return lambda: compiled(input_ids=tokens, labels=tokens, use_cache=False).loss


def tiny_call() -> Callable[[], Any]:
    import torch

    compiled, x = torch.compile(lambda x: x * 2 + 1), torch.ones(8)
    return lambda: compiled(x)


def training_step() -> Callable[[], Any]:
    forward = gpt2_forward()
    return lambda: forward().backward()


def serve(name: str, profile: bool, repeats: int, pipe: Any) -> None:
    """Runs a batch whenever it is asked to, and answers with the seconds of one run."""
    run = {"tiny": tiny_call, "training": training_step}[name]()
    with tempfile.TemporaryDirectory() as folder:
        with dynascope.prepare_debug(folder, profile=profile):
            run()
            pipe.send(0.0)
            while pipe.recv():
                started = time.perf_counter()
                for _ in range(repeats):
                    run()
                pipe.send((time.perf_counter() - started) / repeats)
        pipe.send(sum(each.seconds for each in load(folder).recording.profiles))


def in_turns(name: str, repeats: int) -> tuple[list[float], list[float], float]:
    """The batches of a process without the profile and of one with it, and the sum of its parts."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for profile in (False, True):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(name, profile, repeats, theirs)).start()
        ours.recv()
        pipes.append(ours)
    times: tuple[list[float], list[float]] = [], []
    for _ in range(PAIRS):
        for pipe, taken in zip(pipes, times, strict=True):
            pipe.send(True)
            taken.append(pipe.recv())
    for pipe in pipes:
        pipe.send(False)
    return *times, [pipe.recv() for pipe in pipes][1]


def saved_bytes() -> list[float]:
    import torch

    forward = gpt2_forward()
    with tempfile.TemporaryDirectory() as folder:
        with dynascope.prepare_debug(folder):
            forward().backward()
        graphs = load(folder).recording.graphs
    with torch.profiler.profile(profile_memory=True) as profile:
        loss = forward()
    seen = sum(event.self_cpu_memory_usage for event in profile.events())
    del loss
    return [sum(each.bytes for graph in graphs for each in graph.memory if each.kind == "saved"), seen]


def cost() -> Iterator[Row]:
    torch = f"torch {version('torch')}"
    runs = [in_turns("tiny", CALLS)[:2] for _ in range(PROCESS_PAIRS)]
    added = [1e6 * statistics.median(b - a for a, b in zip(*run, strict=True)) for run in runs]
    base = 1e6 * statistics.median(statistics.median(plain) for plain, _ in runs)
    detail = f"to {base:.1f} µs; from {min(added):.1f} to {max(added):.1f} in {len(runs)} pairs; {torch}"
    what = "What the profile adds to a tiny compiled call"
    yield Row(what, statistics.median(added), detail, at_most=3, unit=" µs")
    plain, profiled, parts = in_turns("training", STEPS)
    ratio = statistics.median(b / a for a, b in zip(plain, profiled, strict=True))
    detail = f"a step takes {statistics.median(plain) * 1e3:.0f} ms; {torch}"
    yield Row("A GPT-2 training step with the profile, against without", ratio, detail, at_most=1.02)
    outside = STEPS * sum(profiled)
    detail = f"{parts:.2f} s and {outside:.2f} s"
    yield Row("The profile's parts, against the steps timed from outside", parts / outside, detail, 1.1, 0.9)
    counted, seen = in_new_process(saved_bytes)
    detail = f"{counted / 2**20:.2f} MiB and {seen / 2**20:.2f} MiB"
    yield Row("Bytes saved for backward, against torch's memory profiler", counted / seen, detail, 1.1, 0.9)
