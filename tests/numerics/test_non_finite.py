"""The first NaN or infinity that spoils a result is placed on its line."""

import pytest

torch = pytest.importorskip("torch")

BACKENDS = ["eager", "aot_eager", "inductor"]


def shifted_log(x, shift):
    y = x.abs() + 1
    z = torch.log(y - shift)
    return z.sum()


def distance(x, y):
    scaled = (x - y) * 2
    root = torch.sqrt(scaled * scaled)
    return root.sum()


@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_in_forward(capture, source_of, reproduce, capsys, backend):
    with capture(numerics=True) as run:
        torch.compile(shifted_log, backend=backend)(torch.tensor([4.0, 1.0, 6.0]), torch.tensor(3.0))
    (finding,) = run.recording.findings
    assert (finding.kind, finding.direction, finding.stage) == ("nan", "forward", "eager")
    assert finding.operators == ["aten.log.default"]
    assert source_of(finding) == "z = torch.log(y - shift)"
    assert finding.inputs == ["x: float32[3], from -1 to 4, 1 negative"]
    assert "The first, at [1], had x = -1." in finding.details[0]
    assert "z = torch.log(y - shift)" in capsys.readouterr().err
    if backend == "inductor":
        assert finding.kernels == [kernel.name for kernel in run.recording.graphs[0].kernels] != []
        assert "FAULT: 1 elements became NaN" in reproduce(run.root, finding).stdout


@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_only_in_backward(capture, source_of, reproduce, backend):
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    with capture(numerics=True) as run:
        loss = torch.compile(distance, backend=backend)(x, torch.tensor([0.0, 2.0, 0.0]))
        loss.backward()
    assert loss.isfinite()
    (finding,) = run.recording.findings
    assert (finding.kind, finding.direction) == ("nan", "backward")
    assert finding.message.endswith("reaches the gradient of x")
    # The root's gradient is infinite at zero, and the square's multiplies that by zero.
    assert source_of(finding) == "root = torch.sqrt(scaled * scaled)"
    assert "came from aten.div.Tensor" in finding.details[0]
    if backend == "inductor":
        backward = [
            kernel.name for kernel in run.recording.graphs[0].kernels if kernel.direction == "backward"
        ]
        assert finding.kernels == backward != []
        assert "FAULT" in reproduce(run.root, finding).stdout


def test_an_infinity_that_came_in_is_blamed_on_no_operator(capture):
    with capture(numerics=True) as run:
        torch.compile(lambda x: (x + 1) * 0, backend="aot_eager")(torch.tensor([1.0, torch.inf]))
    (finding,) = run.recording.findings
    assert finding.details[0] == "The infinity among its inputs came from the graph's own inputs."


class Layer(torch.nn.Linear):
    def forward(self, x):
        return (super().forward(x) + 10).sqrt()


def test_layers_that_share_a_line_are_told_apart(capture):
    layers = torch.nn.Sequential(*(Layer(size, size + 1) for size in (2, 3, 4)))
    layers[1].bias.data.fill_(-100)
    with capture(numerics=True) as run:
        torch.compile(lambda layers, x: layers(x))(layers, torch.ones(2, 2))
    (finding,) = run.recording.findings
    assert finding.details[0] == "It is in the module layers.1."
    generated = [kernel.name for kernel in run.recording.graphs[0].kernels if kernel.language == "cpp"]
    assert (len(generated), finding.kernels) == (3, [generated[1]])


class Countdown(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4))
        self.register_buffer("left", torch.tensor(49.5))

    def forward(self, x):
        self.left.sub_(1)
        rate = self.left.sqrt()
        return (torch.nn.functional.dropout(x, 0.5) * self.weight + rate).sum()


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_nan_first_at_step_50(capture, source_of, reproduce, backend):
    with capture(numerics=True) as run:
        model = torch.compile(Countdown(), backend=backend)
        for _ in range(55):
            model(torch.randn(4)).backward()
    (finding,) = run.recording.findings
    assert (finding.call, finding.count, source_of(finding)) == (50, 6, "rate = self.left.sqrt()")
    assert finding.inputs == ["x: float32[], -0.5"]  # So the buffer was kept as it was before that step.
    assert [(check.calls, check.compared) for check in run.recording.checks] == [(55, 7), (49, 6)]
    if backend == "inductor":
        assert "FAULT" in reproduce(run.root, finding).stdout


def test_nan_first_in_a_late_backward(capture, source_of):
    x = torch.tensor([1.0, 20.0], requires_grad=True)
    with capture(numerics=True) as run:
        compiled = torch.compile(distance, backend="aot_eager")
        for step in range(1, 23):
            compiled(x, torch.tensor([0.0, step])).backward()
    (finding,) = run.recording.findings
    assert (finding.call, finding.count, finding.direction) == (20, 1, "backward")
    assert "torch.sqrt" in source_of(finding)


def test_a_masked_nan_is_passed_over_for_the_one_that_spoils(capture, source_of):
    def two_roots(x):
        hidden = torch.where(x > 0, x.sqrt(), 0.0)
        shown = torch.acos(x)
        return hidden + shown

    with capture(numerics=True) as run:
        torch.compile(two_roots, backend="aot_eager")(torch.tensor([-0.5, 2.0]))
    (finding,) = run.recording.findings
    assert source_of(finding) == "shown = torch.acos(x)"


def test_a_nan_masked_in_forward_is_blamed_for_the_gradient(capture, source_of):
    def guarded_root(x):
        root = x.sqrt()
        return torch.where(x > 0, root, 0.0).sum()

    with capture(numerics=True) as run:
        torch.compile(guarded_root, backend="aot_eager")(
            torch.tensor([-1.0, 4.0], requires_grad=True)
        ).backward()
    (finding,) = run.recording.findings
    assert (finding.direction, source_of(finding)) == ("backward", "root = x.sqrt()")
    assert "where it is masked" in finding.details[-1]


def test_an_unused_output_makes_nan_only_when_compiled(capture, source_of):
    def with_statistic(x):
        statistic = x.sqrt()
        return (x * 2).sum(), statistic

    x = torch.tensor([0.0, 4.0], requires_grad=True)
    with capture(numerics=True) as run:
        torch.compile(with_statistic, backend="aot_eager")(x)[0].backward()
    if x.grad.isfinite().all():
        pytest.skip("this torch sends no zeros back from an unused output")
    (finding,) = run.recording.findings
    assert (finding.stage, source_of(finding)) == ("aot", "statistic = x.sqrt()")
    assert "Eager does not" in finding.details[-1]


def attend(scores, keep):
    masked = scores.masked_fill(~keep, -torch.inf)
    return torch.softmax(masked, dim=-1)


def test_infinities_of_masks_are_no_finding(capture):
    def across_a_break(scores, keep):
        written, taken = scores.masked_fill(~keep, -torch.inf), keep.float().log()
        torch._dynamo.graph_break()
        return torch.softmax(written + taken, dim=-1)

    keep = torch.ones(4, 4, dtype=torch.bool).tril()
    with capture(numerics=True) as run:
        for function in (attend, across_a_break):
            compiled = torch.compile(function, backend="aot_eager")
            for _ in range(6):
                compiled(torch.randn(4, 4, requires_grad=True), keep)[:, 0].sum().backward()
    assert run.recording.findings == []
    assert [check.compared for check in run.recording.checks] == [3] * 6


def test_a_row_masked_whole_names_the_softmax_and_the_mask(capture, source_of):
    with capture(numerics=True) as run:
        torch.compile(attend, backend="aot_eager")(torch.randn(3, 3), torch.ones(3, 3).tril(-1).bool())
    (finding,) = run.recording.findings
    assert (finding.operators, source_of(finding)) == (
        ["aten._softmax.default"],
        "return torch.softmax(masked, dim=-1)",
    )
    assert "aten.masked_fill.Scalar" in finding.details[0]
    assert "masked_fill" in run.dump.source_line(finding.locations[1])
    assert finding.details[0].endswith(f":{finding.locations[0].line - 1}.")


def test_an_overflow_that_reaches_an_output(capture, source_of):
    def grow(x):
        large = x.exp()
        return large.sum()

    with capture(numerics=True) as run:
        torch.compile(grow, backend="aot_eager")(torch.tensor([1.0, 100.0]))
    (finding,) = run.recording.findings
    assert (finding.kind, source_of(finding)) == ("inf", "large = x.exp()")


def test_a_nan_is_reported_once_and_not_again_downstream(capture, source_of):
    def two_graphs(x):
        y = x.log()
        torch._dynamo.graph_break()
        return (y * 2).sum()

    with capture(numerics=True) as run:
        torch.compile(two_graphs, backend="aot_eager")(
            torch.tensor([-1.0, 1.0], requires_grad=True)
        ).backward()
    assert [source_of(finding) for finding in run.recording.findings] == ["y = x.log()"]


def test_a_nan_from_outside_is_noted_and_not_blamed(capture):
    with capture(numerics=True) as run:
        torch.compile(lambda x: x.sin() + 1, backend="aot_eager")(torch.tensor([torch.nan, 1.0]))
    assert run.recording.findings == []
    assert run.recording.checks[0].notes == ["x already held NaN, so that arose outside this graph"]


def test_a_nan_inside_a_checkpointed_region(capture, source_of):
    def region(x):
        return (x - 2).log()

    def step(x):
        return torch.utils.checkpoint.checkpoint(region, x * 2, use_reentrant=False).sum()

    with capture(numerics=True) as run:
        torch.compile(step, backend="aot_eager")(torch.tensor([0.5, 3.0], requires_grad=True))
    assert [source_of(finding) for finding in run.recording.findings] == ["return (x - 2).log()"]
