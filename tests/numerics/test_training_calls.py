"""`compare` sees every gradient that a call leads to, and puts back all that a call changes."""

import random
from dataclasses import dataclass

import pytest
from numerics.calling import compiled, only_finding

import dynascope

torch = pytest.importorskip("torch")
numpy = pytest.importorskip("numpy")
nn = torch.nn
is_compiling = torch.compiler.is_compiling
pytestmark = pytest.mark.usefixtures("own_temporary_folder")


def slipping(x):
    """The same value, with another gradient when it is compiled."""
    return x + (x - x.detach()) * is_compiling()


@dataclass
class Output:
    logits: torch.Tensor


class Routed(nn.Module):
    def forward(self, x):
        self.penalty = slipping(x).square().mean()
        return x.sin()


@pytest.mark.parametrize(
    "function",
    [lambda x: Output(slipping(x).sin()), lambda x: (x.sum(), slipping(x).sin()), Routed()],
    ids=["in an object", "beside a scalar", "only stored"],
)
def test_the_gradient_through_each_result(function):
    finding = only_finding(compiled(function), torch.randn(5, requires_grad=True))
    assert "the gradient of x" in finding.message


def test_the_gradients_that_a_step_leaves():
    model = nn.Linear(3, 1)

    def step(x):
        slipping(model(x)).sum().backward()

    assert "the new value of model.weight.grad" in only_finding(compiled(step), torch.randn(2, 3)).message
    assert model.weight.grad is None


def test_an_argument_keeps_the_gradient_that_it_came_with():
    def descend(x):
        return x.detach() - x.grad * (1 + is_compiling())

    x = torch.zeros(2, requires_grad=True)
    x.grad = torch.ones(2)
    assert "is -2 where eager gives -1" in only_finding(compiled(descend), x).message


def test_a_backward_hook_that_an_entry_misses_before_its_first_backward(capture):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), torch.ones(2, requires_grad=True)
    with capture() as run:
        fast = torch.compile(lambda x: model(x), backend="aot_eager")
        result = fast(x)
        assert dynascope.compare(fast, x).ok
        model[1].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 2,))
        finding = only_finding(fast, x)
        assert result.grad_fn._forward_cls.compiled_bw is None
    assert (finding.kind, "the gradient of" in finding.message) == ("stale", True)
    assert "the backward hook <lambda> was added to model.1" in finding.details[0]
    assert not run.recording.recompiles


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_healthy_model_under_an_outer_autocast(is_warm):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2)), torch.randn(4, 8)
    fast = compiled(model)
    with torch.autocast("cpu"):
        if is_warm:
            model(x), fast(x)
        assert dynascope.compare(fast, x).ok


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.frozen = nn.Parameter(torch.ones(3)), nn.Parameter(torch.ones(3))
        self.register_buffer("low", torch.empty(0))
        self.ours, self.pythons = torch.Generator().manual_seed(0), random.Random(0)
        self.numpys, self.legacy = numpy.random.default_rng(0), numpy.random.RandomState(0)
        self.counts = numpy.zeros(2)

    @torch.compiler.disable
    def change(self, x):
        self.low.resize_(3).copy_(x)
        self.scale.data = self.scale.data * 2
        self.scale.steps = getattr(self.scale, "steps", 0) + 1
        self.frozen.requires_grad_(not self.frozen.requires_grad)
        self.counts += 1
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64)
        return self.draw()

    def draw(self):
        ours = torch.rand((), generator=self.ours, dtype=torch.float32).item()
        return ours + self.pythons.random() + self.numpys.random() + self.legacy.rand()

    def forward(self, x):
        y = x * self.scale
        return y, self.change(x)


def test_all_kinds_of_state_are_put_back():
    model = Restless()
    assert dynascope.compare(compiled(model), torch.randn(3)).ok
    assert (torch.is_grad_enabled(), torch.get_default_dtype()) == (True, torch.float32)
    assert (model.low.shape, model.scale.tolist(), hasattr(model.scale, "steps")) == ((0,), [1, 1, 1], False)
    assert (model.frozen.requires_grad, model.counts.tolist()) == (True, [0, 0])
    assert model.draw() == Restless().draw()


def test_a_lazy_module_is_refused_before_it_is_run():
    model = nn.Sequential(nn.LazyLinear(2))
    with pytest.raises(ValueError, match=r"self\.0\.weight belongs to a lazy module"):
        dynascope.compare(compiled(model), torch.ones(3))
    assert model[0].has_uninitialized_params()
    model(torch.ones(3))
    assert dynascope.compare(compiled(model), torch.ones(3)).ok


def test_a_buffer_that_takes_in_an_activation_and_a_view_from_no_grad():
    class Averaging(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            self.mean.add_(y)
            return y

    model = Averaging(2, 2)
    model.register_buffer("mean", torch.zeros(2))
    with torch.no_grad():
        model.first = model.bias[0]
        model.bias.add_(1)
    assert dynascope.compare(compiled(model), torch.ones(2)).ok
    assert (model.mean.requires_grad, model.mean.tolist()) == (False, [0, 0])


def test_dropout_in_bfloat16_before_the_first_backward():
    model = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Dropout(0.1), nn.LayerNorm(16), nn.Linear(16, 4))
    fast, x = torch.compile(model), torch.randn(8, 16)
    with torch.autocast("cpu"):
        fast(x)
        assert dynascope.compare(fast, x).ok


def test_a_sparse_gradient_and_what_hooks_keep_are_put_back():
    table, seen = nn.Embedding(4, 2, sparse=True), []
    table(torch.tensor([1])).sum().backward()
    older = torch.ones(2, requires_grad=True).exp()
    older.retain_grad()
    table.weight.register_hook(lambda gradient: seen.append(1))

    def step(tokens):
        table(tokens).sum().backward()
        table.weight.register_hook(lambda gradient: None)
        return older * 2

    dynascope.compare(compiled(step), torch.tensor([1, 2]))
    assert table.weight.grad.to_dense().sum(1).tolist() == [0, 2, 0, 0]
    assert (seen, older.grad, len(table.weight._backward_hooks)) == ([], None, 1)


def test_a_write_whose_history_cannot_be_undone_is_refused_before_it_happens():
    layer, cache = nn.Linear(2, 2), torch.zeros(2, 2)[0]

    def remember(x):
        cache[:] = layer(x)
        return cache * 2

    with pytest.raises(ValueError, match="writes to cache in place while autograd records"):
        dynascope.compare(compiled(remember), torch.ones(2))
    assert (cache.requires_grad, cache.tolist()) == (False, [0, 0])
    with torch.no_grad():
        assert dynascope.compare(compiled(remember), torch.ones(2)).ok
    assert dynascope.compare(compiled(lambda x, cache: cache.copy_(layer(x)) * 2), torch.ones(2), cache).ok


def test_a_stored_scalar_with_no_finite_gradient_is_no_loss():
    class Logging(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            torch._dynamo.graph_break()
            self.size = (y - y.detach()).square().mean().sqrt()
            torch._dynamo.graph_break()
            return y.sum()

    assert dynascope.compare(compiled(Logging(2, 2)), torch.ones(2)).ok


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * torch.rand(2, 1),
        lambda x: (torch.arange(512.0).bfloat16() + x[0, 0].bfloat16() - 500).sin(),
    ],
    ids=["as many draws as one seed takes", "more bits than eager"],
)
def test_what_inductor_may_do_otherwise_does_not_fail_the_whole_call(function):
    assert dynascope.compare(function, torch.ones(2, 8)).ok
