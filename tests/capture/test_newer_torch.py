"""A torch from the future gets a best effort, and a note of what is missing."""

import pytest

import dynascope
from dynascope.cli import main
from dynascope.recording import load
from dynascope.torch_internals import hooks, patching


@pytest.fixture
def future(torch, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("3.1.0a0+git1234"))
    monkeypatch.delenv("DYNASCOPE_STRICT")
    return torch


def train(torch, backend="aot_eager"):
    x = torch.ones(2, requires_grad=True)
    torch.compile(lambda x: x.exp().sum(), backend=backend)(x).backward()
    assert torch.equal(x.grad, x.exp())


def test_a_known_torch_gets_no_note(torch, capture):
    with capture() as run:
        train(torch)
    assert run.recording.notes == []


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_one_that_changed_nothing(future, tmp_path, capsys, backend):
    for _ in range(2):
        with dynascope.prepare_debug(tmp_path):
            train(future, backend)
    (note,) = load(tmp_path).recording.notes
    assert note.startswith("torch 3.1.0a0+git1234 is newer than 2.")
    assert note.endswith("Nothing was found missing.")
    assert note in capsys.readouterr().err


def test_one_that_renamed_a_record(future, tmp_path, monkeypatch, capsys):
    def rename(call):
        if call["name"] == "aot_joint_graph":
            call["name"] = "aot_whole_graph"

    with dynascope.prepare_debug(tmp_path), patching.patch(hooks.TRACE, rename):
        train(future)
    (graph,) = load(tmp_path).recording.graphs
    assert [stage.kind for stage in graph.stages] == ["captured", "forward", "backward"]
    assert main(["why", "--all", str(tmp_path)]) == 0
    assert f"Missing: the joint graph of {graph.name}." in " ".join(capsys.readouterr().out.split())


def test_one_that_dropped_what_capture_uses(future, tmp_path, monkeypatch):
    monkeypatch.delattr("torch._dynamo.backends.debugging.boxed_nop")
    with pytest.warns(RuntimeWarning, match="not affected"), dynascope.prepare_debug(tmp_path):
        train(future, "eager")
    recording = load(tmp_path).recording
    assert recording.notes[0].endswith("Missing: what depends on hooking torch's boxed_nop.")
    assert recording.graphs[0].stage("captured")
    assert recording.compilations[0].transformed
    assert (tmp_path / "index.html").exists()


def test_a_python_from_the_future_still_gets_its_graphs_and_guards(future, tmp_path, monkeypatch):
    monkeypatch.setattr("dynascope.decompiler.api.MAGIC_NUMBER", (3999).to_bytes(2, "little") + b"\r\n")
    with pytest.warns(RuntimeWarning, match="3.10 to 3.15"), dynascope.prepare_debug(tmp_path):
        train(future)
    dump = load(tmp_path)
    assert [fault.task for fault in dump.recording.faults] == ["decompiling <lambda>"]
    text = dump.read_text(dump.recording.functions[0].full_code)
    assert all(part in text for part in ("check_tensor(L['x']", "could not be decompiled", "LOAD_GLOBAL"))
