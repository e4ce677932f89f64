"""Inductor's Triton kernels, run by Triton's interpreter."""

import math
import os
from unittest.mock import Mock

import pytest
from debuggers import Debugpy, Pdb

from dynascope.recording import load

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.triton


def block(x, weight):
    normal = torch.nn.functional.layer_norm(x, x.shape[-1:], weight)
    active = torch.nn.functional.gelu(normal).softmax(-1)
    return (active.cumsum(-1) ** 1.5).sum()


def test_forward_and_backward_are_triton_and_right(capture, interpreting, device):
    torch.manual_seed(0)
    x, weight = torch.randn(6, 20, device=device), torch.randn(20, device=device, requires_grad=True)
    with capture(numerics=True, **interpreting) as run:
        (gradient,) = torch.autograd.grad(torch.compile(block)(x, weight), weight)
    torch.testing.assert_close(gradient, torch.autograd.grad(block(x, weight), weight)[0])
    (graph,) = run.recording.graphs
    assert {(kernel.language, kernel.direction) for kernel in graph.kernels} == {
        ("triton", "forward"),
        ("triton", "backward"),
    }
    for kernel in graph.kernels:
        assert "runs in Triton's interpreter" in run.text(kernel.file)
        assert {at.function for at in kernel.locations} == {"block"}
        (tuning,) = [each for each in graph.tunings if each.file == kernel.file]
        assert [("XBLOCK=" in choice.settings, choice.chosen) for choice in tuning.choices] == [(True, True)]
    assert [check.compared for check in run.recording.checks] == [1, 1]
    assert not run.recording.findings
    assert torch._inductor.config.cpu_backend == "cpp"
    assert "TRITON_INTERPRET" not in os.environ


def test_a_planted_wrong_kernel_is_placed(capture, interpreting, device):
    def planted(x):
        scaled = x * 2
        active = scaled.relu()
        return active - 3

    planting = torch._inductor.config.patch({"triton.inject_relu_bug_TESTING_ONLY": "accuracy"})
    with planting, capture(numerics=True, **interpreting) as run:
        torch.compile(planted)(torch.arange(-4.0, 4.0, device=device))
    (finding,) = run.recording.findings
    assert finding.stage == "inductor"
    assert run.dump.source_line(finding.locations[0]) == "active = scaled.relu()"
    assert finding.kernels == [kernel.name for kernel in run.recording.graphs[0].kernels]


def test_an_index_out_of_bounds_raises(capture, interpreting, device):
    look_up = torch.compile(lambda table, index: table[index] + 1)
    with capture(**interpreting), pytest.raises(Exception, match="index out of bounds"):
        look_up(torch.ones(5, 4, device=device), torch.tensor([1, 7], device=device))


def test_what_autotuning_tried_and_chose(capture, interpreting, device, monkeypatch):
    """torch's own autotuner chooses among made-up launchers, since timing one takes a GPU."""
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from triton import Config

    def launcher(block, milliseconds):
        facts = {"n_regs": block // 4, "n_spills": 0, "shared": 0, "cache_hash": "none"}
        return Mock(config=Config({"XBLOCK": block}), milliseconds=milliseconds, **facts)

    monkeypatch.setattr(CachingAutotuner, "bench", lambda self, launcher, *_: launcher.milliseconds)
    with capture(**interpreting) as run:
        torch.compile(lambda x: x.cos() * 5)(torch.ones(8, device=device))
        (tuner,) = [
            each for each in vars(PyCodeCache.modules[-1]).values() if isinstance(each, CachingAutotuner)
        ]
        tuner.launchers = [launcher(64, 3.0), launcher(128, 2.0), launcher(256, math.inf)]
        tuner.autotune_to_one_config()
    (tuning,) = run.recording.graphs[0].tunings
    assert [(each.registers, each.seconds, each.failed, each.chosen) for each in tuning.choices[1:]] == [
        (16, 0.003, False, False),
        (32, 0.002, False, True),
        (64, None, True, False),
    ]


PROGRAM = """
import torch, torch._inductor.config, dynascope

torch._inductor.config.compile_threads = 2  # As users have it.
step = torch.compile(lambda x: (x * 2).relu().sum(0))
x = torch.tensor([[-1.0, 1.5], [3.0, 4.0]], device={device!r}, requires_grad=True)
with dynascope.prepare_debug("dump", **{options}):
    step(x).sum().backward()
with dynascope.debug():
    step(x).sum().backward()
"""


@pytest.mark.parametrize("kind", [Pdb, Debugpy])
def test_a_debugger_stops_in_a_kernel_and_prints_a_block(kind, tmp_path, interpreting, device):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM.format(device=device, options=interpreting))
    with kind(script) as debugger:
        debugger.wait_for_pause()
        kernels = load(tmp_path / "dump").recording.graphs[0].kernels
        for direction in ("forward", "backward") if device == "cpu" else ("forward",):  # pdb has one thread.
            path = (
                tmp_path / "dump" / next(kernel.file for kernel in kernels if kernel.direction == direction)
            )
            line = next(n for n, text in enumerate(path.read_text().split("\n"), 1) if "tl.store(" in text)
            debugger.break_at(path, line)
            assert debugger.resume() == (path, line)
            debugger.clear(path, line)
            if direction == "forward":
                assert "[-1.,1.5]" in debugger.evaluate("tmp0").replace(" ", "")
        assert debugger.finish() == 0
