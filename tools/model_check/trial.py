"""One model on one backend: plain torch.compile, then capture, then the dump's text in place."""

from __future__ import annotations

import copy
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy
import torch
from decompiler import in_place
from torch.utils._pytree import tree_leaves

import dynascope
from dynascope.recording import load

from . import filing, replay, zoo

Results = dict[str, torch.Tensor]


@dataclass
class Outcome:
    model: str
    backend: str
    status: str = "passed"  # Or failed; or, not counted, "plain fails" and "cannot be built".
    problems: list[str] = field(default_factory=list)
    frames: int = 0
    proven: int = 0
    unproven: list[str] = field(default_factory=list)  # For each other frame, its file and the reason.
    remarks: list[str] = field(default_factory=list)  # Lesser findings, and what was not compared.
    graphs: int = 0
    kernels: int = 0
    seconds: float = 0.0  # Of this process's CPU, without the C++ compiler's.


@contextmanager
def _trial(name: str, backend: str) -> Iterator[Outcome]:
    """Until the block ends, the outcome's `status` is what a problem would be put down to."""
    outcome, started = Outcome(name, backend, "cannot be built"), time.process_time()
    try:
        yield outcome
    except Exception as error:
        outcome.problems.append(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
    if not outcome.problems:
        outcome.status = "passed"
    outcome.seconds = round(time.process_time() - started, 1)


def check(name: str, backend: str, keep: Path | None = None) -> Outcome:
    with _trial(name, backend) as outcome:
        model, inputs = zoo.build(name)
        _step(copy.deepcopy(model), inputs, training=True)
        outcome.status = "plain fails"
        expected = _compiled_job(model, inputs, backend)()
        outcome.status = "failed"
        with tempfile.TemporaryDirectory() as scratch:
            folder = keep / f"{name}.{backend}" if keep else Path(scratch)
            outcome.problems = list(_problems(outcome, model, inputs, expected, folder))
    return outcome


def check_numerics(name: str, backend: str, keep: Path | None = None) -> Outcome:
    """A healthy model has no finding but lesser ones, and gives the same results once the checks are gone."""
    with _trial(name, backend) as outcome:
        model, inputs = zoo.build(name)
        for autocast in (False, True):
            precision = "bfloat16" if autocast else "float32"
            outcome.status = "failed" if outcome.problems else "cannot be built"
            _step(copy.deepcopy(model), inputs, training=True, autocast=autocast)
            outcome.status, job = "failed", _compiled_job(model, inputs, backend, autocast=autocast)
            with tempfile.TemporaryDirectory() as scratch:
                folder = keep / f"{name}.{backend}.{precision}" if keep else Path(scratch)
                with dynascope.prepare_debug(folder, numerics=True):
                    checked = job()
                recording = load(folder, details=False).recording
            outcome.graphs += len(recording.graphs)
            outcome.problems += differences(f"in {precision}", checked, job())
            outcome.problems += [f"in {precision}, {finding.message}" for finding in recording.findings]
            outcome.problems += [f"failed at {fault.task}: {fault.message}" for fault in recording.faults]
            outcome.remarks += [f"lesser: {finding.message}" for finding in recording.lesser_findings]
            outcome.remarks += dict.fromkeys(note for each in recording.checks for note in each.notes)
    return outcome


def _problems(
    outcome: Outcome, model: Any, inputs: Results, expected: Results, folder: Path
) -> Iterator[str]:
    job = _compiled_job(model, inputs, outcome.backend)
    with dynascope.prepare_debug(folder):
        yield from differences("under capture", job(), expected)

    dump = load(folder)
    recording = dump.recording
    frames = [compilation.transformed for compilation in recording.compilations if compilation.transformed]
    outcome.frames, outcome.graphs = len(frames), len(recording.graphs)
    outcome.unproven = [f"{frame.file}: {frame.verdict}" for frame in frames if frame.verdict != "proven"]
    outcome.proven = len(frames) - len(outcome.unproven)
    outcome.kernels = sum(len(graph.kernels) for graph in recording.graphs)
    yield from dump.problems
    yield from (f"capture failed at {fault.task}: {fault.message}" for fault in recording.faults)
    yield from (f"{frame.file} does not decompile: {frame.error}" for frame in frames if frame.error)
    if not any(graph.stage("backward") for graph in recording.graphs):
        yield "the dump has no backward graph"
    if outcome.backend == "inductor" and not outcome.kernels:
        yield "the dump has no kernel"
    yield from filing.misfiled(dump)

    with replay.cached_frames() as replacements:
        results = job()
    if replacements.unused:  # Some frames serve only a first call, so it takes a third compilation.
        job = _compiled_job(model, inputs, outcome.backend)
        with (
            tempfile.TemporaryDirectory() as again,
            dynascope.prepare_debug(again),
            in_place.rewritten_frames() as replacements,
        ):
            results = job()
    yield from replacements.faults
    if len(replacements.replaced) < len(frames):
        yield f"text ran in place of only {len(replacements.replaced)} of {len(frames)} frames"
    yield from differences("with text in place", results, expected)


def _compiled_job(
    model: Any, inputs: Results, backend: str, *, autocast: bool = False
) -> Callable[[], Results]:
    """Training and inference on a copy of the model, with nothing compiled yet. Each call starts alike."""
    torch.compiler.reset()
    own = copy.deepcopy(model)
    compiled = torch.compile(own, backend=backend)

    def job() -> Results:
        own.load_state_dict(model.state_dict())
        own.zero_grad()
        training = _step(compiled, inputs, training=True, autocast=autocast)
        return training | _step(compiled, inputs, training=False, autocast=autocast)

    return job


def _step(model: Any, inputs: Results, *, training: bool, autocast: bool = False) -> Results:
    for seed in (torch.manual_seed, random.seed, numpy.random.seed):
        seed(0)
    with torch.set_grad_enabled(training), torch.autocast("cpu", enabled=autocast):
        output = model.train(training)(**inputs)
    tensors = [leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)]
    results = {f"output {index}": tensor for index, tensor in enumerate(tensors)}
    if training:
        tensors[0].square().mean().backward()  # The loss, where the model computes one.
        results |= {
            f"gradient of {name}": p.grad for name, p in model.named_parameters() if p.grad is not None
        }
    results |= dict(model.named_buffers()) | {"random state": torch.get_rng_state()}
    mode = "training" if training else "inference"
    return {f"{mode} {name}": tensor.detach().clone() for name, tensor in results.items()}


def differences(when: str, results: Results, expected: Results) -> Iterator[str]:
    def bits(tensor: torch.Tensor | None) -> object:
        if tensor is None:
            return None
        return tensor.dtype, tensor.shape, tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes()

    if names := [name for name in expected | results if bits(results.get(name)) != bits(expected.get(name))]:
        yield f"{when}, {len(names)} results differ, first {names[0]}"
