"""Only the forward pass runs in the block, and the first backward pass comes under `debug()`."""

import sys
from pathlib import Path

import pytest
from debuggers import Debugpy, Pdb

import dynascope
from dynascope.recording import load

pytest.importorskip("torch")

PROGRAM = """
import torch, dynascope

functions = [torch.compile(lambda a: a / (a.abs() + 1), backend="aot_eager"), torch.compile(lambda a: a @ a)]
a = torch.ones(2, 2, requires_grad=True)
with dynascope.prepare_debug("dump"):
    for function in functions:
        function(a)
with dynascope.debug():
    for function in functions * 2:
        function(a).sum().backward()
"""


def line_with(text, root, stage):
    lines = enumerate((root / stage.file).read_text().split("\n"), 1)
    return root / stage.file, next(number for number, line in lines if text in line and "#" not in line)


@pytest.mark.parametrize("kind", [Pdb, Debugpy])
def test_a_debugger_stops_in_both_backward_graphs(tmp_path, kind):
    (tmp_path / "program.py").write_text(PROGRAM)
    root = tmp_path / "dump"
    with kind(tmp_path / "program.py") as debugger:
        debugger.wait_for_pause()
        interpreted, generated = load(root).recording.graphs
        assert generated.stage("output_code", "backward") is None
        debugger.break_at(*(target := line_with("aten.sgn", root, interpreted.stage("backward"))))
        assert debugger.resume() == target
        debugger.clear(*target)

        assert debugger.resume()[0].name == "pauses.py"
        recording = load(root).recording
        wrapper = recording.graphs[1].stage("output_code", "backward")
        debugger.break_at(*(target := line_with("extern_kernels.mm(", root, wrapper)))
        assert debugger.resume() == target
        debugger.clear(*target)
        assert debugger.finish() == 0
    assert (recording.complete, recording.faults, len(recording.graphs)) == (True, [], 2)
    assert {kernel.direction for kernel in recording.graphs[1].kernels} == {"forward", "backward"}
    assert "backward" in recording.compilations[1].seconds


def files_run_by(action):
    files, before = set(), sys.gettrace()
    sys.settrace(lambda frame, event, argument: files.add(Path(frame.f_code.co_filename).name))
    try:
        action()
    finally:
        sys.settrace(before)
    return files


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_first_backward_outside_any_block_still_points_at_its_file(torch, capture, dynamic):
    compiled = torch.compile(lambda a: a.abs().sum(), backend="aot_eager", dynamic=dynamic)
    with capture() as run:
        loss = compiled(torch.ones(3, requires_grad=True))
    text = run.text("*Backward_graph*")
    assert "Breakpoints: yes" in text
    assert run.names("*Backward_graph*")[0] in files_run_by(loss.backward)
    assert run.text("*Backward_graph*") == text


def test_a_backend_of_the_users_own_gets_a_pause(torch, capture, monkeypatch):
    from torch._dynamo.backends import common, debugging

    def backend(gm, inputs):
        return common.aot_autograd(fw_compiler=debugging.boxed_nop)(gm, inputs)

    pauses = []
    monkeypatch.setattr("sys.breakpointhook", lambda: pauses.append(run.text("*Backward_graph*")))
    with capture() as run:
        loss = torch.compile(lambda a: a.abs().sum(), backend=backend)(torch.ones(3, requires_grad=True))
    with dynascope.debug():
        assert run.names("*Backward_graph*")[0] in files_run_by(loss.backward)
    assert ["Breakpoints: yes" in text for text in pauses] == [False, True]
