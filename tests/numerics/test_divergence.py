"""Planted faults of the compiler are placed on their stage and line, and rounding is never blamed."""

from contextlib import contextmanager
from unittest import mock

import pytest
from numerics.calling import aot_with

torch = pytest.importorskip("torch")
F = torch.nn.functional
aten = torch.ops.aten


def block(x, weight):
    hidden = (x @ weight).cos()
    squashed = torch.tanh(hidden)
    gated = F.softplus(squashed + x)
    return (gated * gated).sum(dim=1)


def run_block(backend="inductor", **options):
    torch.manual_seed(0)
    x, weight = torch.randn(8, 8), torch.randn(8, 8, requires_grad=True)
    torch.compile(block, backend=backend, **options)(x, weight).sum().backward()


@contextmanager
def lowering(op, make):
    from torch._inductor.lowering import lowerings

    with mock.patch.dict(lowerings, {op: make(lowerings)}):
        yield


def test_a_wrong_decomposition(capture, source_of, reproduce):
    from torch._inductor.decomposition import select_decomp_table

    wrong = {aten.softplus.default: lambda x, beta=1, threshold=20: torch.log(1.001 + x.exp())}
    with capture(numerics=True) as run, mock.patch.dict(select_decomp_table(), wrong):
        run_block()
    (finding,) = run.recording.findings
    assert (finding.kind, finding.stage, finding.direction) == ("divergence", "aot", "forward")
    assert finding.operators == ["aten.softplus.default"]
    assert [source_of(finding), len(finding.locations)] == ["gated = F.softplus(squashed + x)", 1]
    assert finding.kernels
    assert "FAULT" in reproduce(run.root, finding).stdout


def test_a_wrong_decomposition_of_a_gradient(capture, source_of, reproduce):
    with capture(numerics=True) as run:
        run_block(aot_with({aten.tanh_backward.default: lambda grad, out: grad * (1 - out)}))
    (finding,) = run.recording.findings
    assert (finding.stage, finding.direction) == ("aot", "backward")
    assert (finding.operators, source_of(finding)) == (
        ["aten.tanh_backward.default"],
        "squashed = torch.tanh(hidden)",
    )
    assert "FAULT" in reproduce(run.root, finding).stdout


def test_a_wrong_lowering(capture, source_of, reproduce):
    with capture(numerics=True) as run, lowering(aten.tanh.default, lambda known: known[aten.erf.default]):
        run_block()
    (finding,) = run.recording.findings
    assert (finding.kind, finding.stage, finding.direction) == ("divergence", "inductor", "forward")
    assert (finding.operators, finding.transform) == (
        ["aten.tanh.default"],
        "the lowering of aten.tanh.default",
    )
    assert [source_of(finding), len(finding.locations)] == ["squashed = torch.tanh(hidden)", 1]
    (graph,) = run.recording.graphs  # The compilations that narrowed it are not in the dump.
    holding = [
        k.name for k in graph.kernels if k.direction == "forward" and "aten.tanh.default" in k.operators
    ]
    assert finding.kernels == holding != []
    assert "FAULT" in reproduce(run.root, finding).stdout
    assert "the results agree" in reproduce(run.root, finding, "--compile").stdout


def test_a_lowering_that_makes_nan_in_backward(capture, source_of):
    with capture(numerics=True) as run, lowering(aten.sin.default, lambda known: known[aten.log.default]):
        run_block()
    (finding,) = run.recording.findings
    assert (finding.kind, finding.stage, finding.direction) == ("nan", "inductor", "backward")
    assert (finding.operators, source_of(finding)) == (["aten.sin.default"], "hidden = (x @ weight).cos()")


def test_a_fault_that_takes_two_operators(capture, reproduce):
    def dropping_sine_of_exp(known):
        from torch._inductor.virtualized import V

        sine = known[aten.sin.default]
        return lambda x: x if V.graph.current_node.args[0].target is aten.exp.default else sine(x)

    def chain(x):
        a = x.cos() + 1
        b = a.exp()
        c = b.sin()
        return c * 3

    with capture(numerics=True) as run, lowering(aten.sin.default, dropping_sine_of_exp):
        torch.compile(chain)(torch.randn(8))
    (finding,) = run.recording.findings
    assert (finding.stage, finding.operators) == ("inductor", ["aten.exp.default", "aten.sin.default"])
    assert [run.dump.source_line(place) for place in finding.locations] == ["c = b.sin()", "b = a.exp()"]


def test_a_pass_before_aot_is_placed_by_matching_values(capture, source_of, reproduce):
    def rewriting(gm, inputs):
        next(node for node in gm.graph.nodes if node.target is torch.tanh).target = torch.sigmoid
        gm.recompile()
        return aot_with({})(gm, inputs)

    with capture(numerics=True) as run:
        run_block(rewriting)
    (finding,) = run.recording.findings
    assert (finding.stage, source_of(finding)) == ("backend", "squashed = torch.tanh(hidden)")
    assert "FAULT" in reproduce(run.root, finding).stdout


def test_any_other_backend(capture):
    with capture(numerics=True) as run:
        run_block(lambda gm, inputs: lambda *args: [output * 1.01 for output in gm(*args)])
    (finding,) = run.recording.findings
    assert (finding.stage, finding.direction) == ("backend", "forward")
    assert finding.reproducer


def test_a_wrong_change_to_an_input(capture, source_of):
    def update(total, x):
        total.add_(x.tanh())

    with capture(numerics=True) as run:
        backend = aot_with({aten.tanh.default: torch.sigmoid})
        torch.compile(update, backend=backend)(torch.zeros(4), torch.randn(4))
    (finding,) = run.recording.findings
    assert source_of(finding) == "total.add_(x.tanh())"
    assert "the new value of total" in finding.details[0]


@pytest.mark.parametrize("low_precision", [False, True])
def test_a_fault_is_seen_through_dropout(capture, source_of, low_precision):
    def noisy(x, weight):
        kept = F.dropout(x @ weight, 0.3) + torch.randn_like(x)
        return kept.tanh()

    with (
        capture(numerics=True) as run,
        lowering(aten.tanh.default, lambda known: known[aten.erf.default]),
        torch.autocast("cpu", enabled=low_precision),
    ):
        torch.compile(noisy)(torch.randn(8, 8), torch.randn(8, 8))
    (finding,) = run.recording.findings
    assert (finding.stage, source_of(finding)) == ("inductor", "return kept.tanh()")


class Decay(torch.nn.Module):
    """Some releases of torch read the buffer again in backward, after it has changed."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4))
        self.register_buffer("left", torch.tensor(5.0))

    def forward(self, x):
        self.left.sub_(1)
        return (x * self.weight * self.left.sqrt()).sum()


def test_there_is_a_finding_exactly_when_torch_itself_is_wrong(capture):
    model = Decay()
    with capture(numerics=True) as run:
        torch.compile(model, backend="aot_eager")(torch.ones(4)).backward()
    expected = [] if model.weight.grad.tolist() == [2.0] * 4 else [("aot", "backward")]
    assert [(finding.stage, finding.direction) for finding in run.recording.findings] == expected


def test_a_fault_of_dynamic_shapes_is_shown_with_the_real_kernels(capture, source_of, reproduce):
    def wrong_when_symbolic(known):
        right, wrong = known[aten.tanh.default], known[aten.erf.default]
        return lambda x: (wrong if x.get_size()[0].free_symbols else right)(x)

    def two_results(x):
        shared = x.cos()
        squashed = shared.tanh()
        return squashed, shared * 2

    with capture(numerics=True) as run, lowering(aten.tanh.default, wrong_when_symbolic):
        torch.compile(two_results, dynamic=True)(torch.randn(9))
    (finding,) = run.recording.findings
    assert (finding.operators, source_of(finding)) == (["aten.tanh.default"], "squashed = shared.tanh()")
    assert "FAULT" in reproduce(run.root, finding).stdout
