"""What CUDA asks of the numerics checks and of capture, with stand-ins for the device."""

import threading

import pytest

import dynascope
from dynascope.recording import load

torch = pytest.importorskip("torch")


def rounding_as_tf32(gm, inputs):
    def cut(x):
        return (x.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)

    return lambda *args: gm(*map(cut, args))


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_is_allowed_for_only_if_the_user_allowed_it(capture, matmul, allowed):
    torch.manual_seed(0)
    matmul.allow_tf32 = allowed
    with capture(numerics=True) as run:
        torch.compile(lambda a, b: a @ b, backend=rounding_as_tf32)(torch.randn(32, 64), torch.randn(64, 32))
    assert [finding.kind for finding in run.recording.findings] == ([] if allowed else ["divergence"])


def test_nothing_is_checked_while_another_thread_records_a_cuda_graph(capture, monkeypatch):
    for name in ("capture_begin", "capture_end"):
        monkeypatch.setattr(torch.cuda.CUDAGraph, name, lambda self: None)
    wrong = torch.compile(lambda x: x + 1, backend=lambda gm, _: lambda x: (x + 2,))
    with capture(numerics=True) as run:
        recorder = threading.Thread(target=torch.cuda.CUDAGraph.capture_begin, args=[None])
        recorder.start()
        recorder.join()
        wrong(torch.ones(2))
        torch.cuda.CUDAGraph.capture_end(None)
        wrong(torch.ones(2))
    assert [finding.call for finding in run.recording.findings] == [2]
    assert "while a CUDA graph was being captured" in run.recording.checks[0].notes[0]


def test_the_random_state_of_every_device_is_kept(monkeypatch):
    from dynascope.numerics import call

    states = {0: torch.tensor([0]), 1: torch.tensor([1])}
    monkeypatch.setattr(call, "_kinds", lambda: ["cpu", "cuda"])
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", states.__len__)
    monkeypatch.setattr(torch.cuda, "get_rng_state", states.get)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: states.update({device: state}))
    before = call.RandomState()
    states[1] = torch.tensor([7])
    assert not before.is_current()
    before.restore()
    assert states[1].item() == 1


def test_a_backward_on_another_thread_goes_to_its_forwards_dump(torch, tmp_path):
    opened, may_close = threading.Event(), threading.Event()

    def bystander():
        with dynascope.prepare_debug(tmp_path / "other"):
            opened.set()
            may_close.wait()

    with dynascope.prepare_debug(tmp_path / "own"):
        (other := threading.Thread(target=bystander)).start()
        opened.wait()
        loss = torch.compile(lambda x: x @ x)(torch.ones(2, 2, requires_grad=True)).sum()
        (backward := threading.Thread(target=loss.backward)).start()
        backward.join()
        may_close.set()
        other.join()
    own = load(tmp_path / "own").recording
    wrapper = own.graphs[0].stage("output_code", "backward").file
    assert next(file for file in own.files if file.path == wrapper).steppable
    assert not load(tmp_path / "other").recording.graphs
