import itertools
import random

import pytest
from numerics.calling import compiled

import dynascope
from dynascope.recording import load

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.usefixtures("own_temporary_folder")


def test_a_plain_function_goes_through_inductor_and_is_timed(capsys):
    x = torch.randn(16, requires_grad=True)
    result = dynascope.compare(lambda x, fn: (x * fn).sin().sum(), x, fn=2)
    assert result.ok
    assert [check.direction for check in result.checks] == ["forward", "backward"]
    assert result.speedup == result.eager.median / result.compiled.median
    assert result.compiled.low <= result.compiled.median <= result.compiled.high
    assert result.guard_seconds > 0
    assert all(words in str(result) for words in ("no finding", "Speed-up", "Guards take"))
    recording = load(result.directory).recording
    assert (recording.graphs[0].backend, recording.call_benchmarks[0].speedup) == ("inductor", result.speedup)
    assert x.grad is None
    assert capsys.readouterr().err == ""


def test_a_nan_in_backward(source_of):
    def norm(x):
        return x.square().sum().sqrt()

    result = dynascope.compare(compiled(norm), torch.zeros(3, requires_grad=True))
    (finding,) = result.findings
    assert not result.ok
    assert (finding.direction, source_of(finding)) == ("backward", "return x.square().sum().sqrt()")
    assert (result.directory / finding.reproducer).exists()


def test_a_difference_that_dynamo_captured(source_of, reproduce):
    def two_minds(x):
        y = x.cos()
        z = y * (3 if torch.compiler.is_compiling() else 2)
        return z + 1

    result = dynascope.compare(compiled(two_minds), torch.randn(5))
    (finding,) = result.findings
    assert (finding.stage, source_of(finding)) == (
        "captured",
        "z = y * (3 if torch.compiler.is_compiling() else 2)",
    )
    assert "FAULT" in reproduce(result.directory, finding).stdout


def test_a_function_that_differs_from_itself_is_not_blamed():
    ticks = itertools.count()

    @torch.compiler.disable
    def now():
        return torch.tensor(next(ticks))

    result = dynascope.compare(compiled(lambda x: x + now()), torch.ones(2, dtype=torch.long))
    assert (result.findings, result.ok) == ([], False)
    assert "other results each time" in str(result)


def test_a_whole_training_step_leaves_no_trace():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    optimizer, x = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.randn(5, 3)
    earlier = model(x).square().sum()

    def step(batch):
        batch.add_(1)
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    def state():
        return [t.clone() for t in (x, *model.state_dict().values(), torch.get_rng_state())]

    before, python_state = state(), random.getstate()
    result = dynascope.compare(compiled(step), x)
    assert result.ok, result
    assert not [
        f
        for f in load(result.directory).recording.functions
        if f.location.file.startswith(dynascope.__path__[0])
    ]
    assert "backward" in [check.direction for check in result.checks]
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert (random.getstate(), dict(optimizer.state)) == (python_state, {})
    assert all(parameter.grad is None for parameter in model.parameters())
    earlier.backward()  # Autograd would refuse if it knew the weights had been changed since.


STEPS = iter(range(10**6))


class Accumulating(nn.Linear):
    def __init__(self, count):
        super().__init__(2, 2)
        self.optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)
        self.calls, self.count = 0, count

    def forward(self, x):
        loss = super().forward(x).sum()
        self.finish(loss)
        return loss.detach()

    @torch.compiler.disable
    def finish(self, loss):
        loss.backward()
        self.calls += 1
        if self.count(self) % 20 == 19:
            self.optimizer.step()
            self.schedule.step()


@pytest.mark.parametrize("count", [lambda model: model.calls, lambda _: next(STEPS), lambda _: 19])
def test_what_happens_every_few_steps_is_put_back_too(count):
    model = Accumulating(count)
    weight = model.weight.detach().clone()
    assert dynascope.compare(compiled(model), torch.ones(2)).compiled.median > 0
    assert torch.equal(model.weight, weight)
    assert (model.calls, model.schedule.last_epoch, dict(model.optimizer.state)) == (0, 0, {})
    assert model.optimizer.param_groups[0]["lr"] == 0.1


def test_the_jobs_own_compilations_are_left_alone():
    graphs = []

    def backend(gm, inputs):
        graphs.append([type(value).__name__ for value in inputs])
        return gm

    def scale(x):
        return x * 2

    function = torch.compile(scale, backend=backend)
    function(torch.ones(3))
    for size in range(4, 15):  # More than the recompile limit.
        assert dynascope.compare(function, torch.ones(size)).ok
    graphs.clear()
    function(torch.ones(3))
    assert graphs == []
    function(torch.ones(3, dtype=torch.float64))
    assert graphs == [["Tensor"]]  # Compiled, and with no size made dynamic.


@pytest.mark.parametrize("numerics", [False, True])
def test_inside_a_capture_the_results_go_to_its_dump(capture, numerics):
    class Model(nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    model = Model(2, 2)
    model.compile(backend="aot_eager")
    with capture(numerics=numerics) as run:
        result = dynascope.compare(model, torch.ones(1, 2))
    assert result.ok
    assert result.directory == run.root
    assert run.recording.graphs[0].backend == "aot_eager"
    assert (len(run.recording.call_benchmarks), [c.calls for c in run.recording.checks]) == (1, [1, 1])


def test_wrong_use():
    with pytest.raises(TypeError, match="not int"):
        dynascope.compare(3)
    with pytest.raises(RuntimeError, match="size of tensor"):
        dynascope.compare(torch.add, torch.ones(2), torch.ones(3))
