"""The checks leave the job as it would have been, and say so when they cannot run."""

import gc
import pickle
import weakref

import pytest

import dynascope

torch = pytest.importorskip("torch")
nn = torch.nn


def train(backend):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.4), nn.Linear(8, 1)
    )
    seen = []
    model[0].weight.register_hook(lambda gradient: seen.append(gradient.clone()))
    optimizer, compiled = torch.optim.SGD(model.parameters(), 0.1), torch.compile(model, backend=backend)
    for step in range(5):
        optimizer.zero_grad()
        loss = compiled(torch.randn(4 + step, 6)).square().mean()
        loss.backward()
        optimizer.step()
        seen.append(loss.detach())
    return [*seen, *model.state_dict().values(), *(p.grad for p in model.parameters()), torch.get_rng_state()]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_results_gradients_buffers_and_random_state(capture, backend):
    plain = train(backend)
    with capture(numerics=True) as run:
        checked = train(backend)
    torch.testing.assert_close(checked, plain, rtol=0, atol=0)
    assert run.recording.findings == []
    # The second batch size makes a second graph, with a symbolic size.
    assert [(c.calls, c.compared, c.notes) for c in run.recording.checks] == [(1, 1, [])] * 2 + [
        (4, 3, [])
    ] * 2


def test_inputs_that_share_memory_or_are_changed_in_place(capture):
    def shuffle(whole, part, wide, activation):
        part.mul_(2)
        return whole + wide, activation.relu_()

    def call():
        whole, leaf = torch.arange(6.0), torch.linspace(-1, 1, 4, requires_grad=True)
        total, active = torch.compile(shuffle, backend="aot_eager")(
            whole, whole[2:], torch.ones(1).expand(6), leaf * 2
        )
        active.sum().backward()
        return whole, total, leaf.grad

    plain = call()
    with capture(numerics=True) as run:
        torch.testing.assert_close(call(), plain, rtol=0, atol=0)
    assert run.recording.findings == []
    assert [(check.compared, check.notes) for check in run.recording.checks] == [(1, [])] * 2


def test_under_checkpointing_and_inference_mode(capture):
    from torch.utils.checkpoint import checkpoint

    layer, x = nn.Linear(4, 4), torch.randn(2, 4, requires_grad=True)
    with capture(numerics=True) as run:
        compiled = torch.compile(lambda x: layer(x).sin(), backend="aot_eager")
        checkpoint(compiled, x, use_reentrant=False).sum().backward()
        with torch.inference_mode():
            compiled(torch.randn(2, 4))
    assert run.recording.findings == []
    assert [(bool(check.compared), check.notes) for check in run.recording.checks] == [(True, [])] * 3


def test_a_second_backward_through_a_kept_graph(capture):
    x = torch.tensor([1.0, 4.0], requires_grad=True)
    with capture(numerics=True) as run:
        y = torch.compile(lambda x: x.sqrt(), backend="aot_eager")(x)
        y.sum().backward(retain_graph=True)
        y.sum().backward()
    assert x.grad.tolist() == [1.0, 0.5]
    assert run.recording.checks[1].compared == 2


def test_nothing_is_held_after_backward_or_after_the_block(capture, recwarn):
    with capture(numerics=True, numerics_calls=1):
        compiled = torch.compile(lambda x, w: (x + w).sum(), backend="aot_eager")
        weight = torch.ones(3, requires_grad=True)
        for _ in range(2):
            x = torch.ones(3)
            loss, held = compiled(x, weight), weakref.ref(x)
            del x
            loss.backward()
            gc.collect()
            assert held() is None
        pickle.dumps(loss)
    assert not [warning for warning in recwarn if "hook" in str(warning.message)]
    assert compiled(torch.full((3,), torch.nan), weight).isnan()


def test_copies_that_would_not_fit_are_refused(capture, monkeypatch, capsys):
    monkeypatch.setattr("dynascope.numerics.memory.free_bytes", lambda device: 2**20)
    with capture(numerics=True) as run:
        result = torch.compile(lambda x: x.log(), backend="aot_eager")(-torch.ones(512, 512))
    assert result.isnan().all()
    (check,), (finding,) = run.recording.checks, run.recording.findings
    reason = "its copies need about 21.0 MiB on cpu, and 1.0 MiB is free; try a smaller batch or model"
    assert (check.compared, check.notes) == (0, [f"not compared: {reason}"])
    assert finding.message == f"a result holds NaN that could not be traced: {reason}"
    assert "1 of 1 graph not compared" in capsys.readouterr().err


def test_an_operator_with_effects_is_not_run_again(capture, tmp_path):
    import torch.distributed as dist

    def total(x):
        dist.all_reduce(x)
        return x + 1

    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        with capture(numerics=True) as run:
            torch.compile(total, backend="aot_eager", fullgraph=True)(torch.ones(2))
    finally:
        dist.destroy_process_group()
    (check,) = run.recording.checks
    assert check.compared == 0
    assert "all_reduce" in check.notes[0]


def test_draws_that_cannot_be_matched_are_not_compared(capture):
    def other_draws(gm, inputs):
        return lambda x: [x + torch.rand(8)[4:]]

    with capture(numerics=True) as run:
        torch.compile(lambda x: x + torch.rand(4), backend=other_draws)(torch.ones(4))
    (check,) = run.recording.checks
    assert (run.recording.findings, check.compared) == ([], 0)
    assert "random numbers" in check.notes[0]


def test_a_function_compiled_before_the_block_is_said_to_be_unchecked(torch, tmp_path, capsys):
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    compiled(torch.ones(1))
    with dynascope.prepare_debug(tmp_path, numerics=True):
        compiled(torch.ones(1))
    assert "Numerics: nothing was checked" in capsys.readouterr().err


def test_the_number_of_calls_must_be_positive(tmp_path):
    with pytest.raises(ValueError, match="numerics_calls"):
        dynascope.prepare_debug(tmp_path, numerics=True, numerics_calls=0)


def test_dropout_inside_a_checkpoint_is_compared_on_inductor(capture):
    def step(x):
        region = lambda x: nn.functional.dropout(x.sin(), 0.3)  # noqa: E731
        return torch.utils.checkpoint.checkpoint(region, x, use_reentrant=False).square().sum()

    with capture(numerics=True) as run:
        torch.compile(step)(torch.randn(8, 8, requires_grad=True)).backward()
    assert run.recording.findings == []
    assert [(check.compared, check.notes) for check in run.recording.checks] == [(1, [])] * 2
