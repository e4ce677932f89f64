"""What is checked besides values, on which calls, and what is said of the rest."""

import pytest
from numerics.calling import aot_with, skipping

import dynascope
from dynascope.cli import main

torch = pytest.importorskip("torch")
aten = torch.ops.aten


def altering(change):
    """A backend whose outputs go through `change`."""
    return lambda gm, inputs: lambda *args: change(*gm(*args))


def three(x):
    row = x[0]
    a = x * 2
    b = x + x
    return row, a, b


@pytest.mark.parametrize(
    ("change", "kind", "words", "line"),
    [
        (
            lambda row, a, b: (row.clone(), a, b),
            "alias",
            "output 0 is a copy, where eager gives an alias of x",
            "row = x[0]",
        ),
        (lambda row, a, b: (row, a, a), "alias", "output 1 shares memory with output 2", "a = x * 2"),
        (
            lambda row, a, b: (row, a, b.detach()),
            "requires_grad",
            "output 2 has requires_grad=False",
            "b = x + x",
        ),
    ],
)
def test_right_values_with_wrong_traits(capture, source_of, change, kind, words, line):
    with capture(numerics=True) as run:
        fast = torch.compile(three, backend=altering(change))
        for _ in range(3):
            fast(torch.randn(2, 3, requires_grad=True))
    (finding,) = run.recording.findings
    assert (finding.kind, source_of(finding)) == (kind, line)
    assert words in finding.message


def test_another_layout_is_a_lesser_finding(capture, source_of, capsys):
    fast = torch.compile(
        three, backend=altering(lambda row, *rest: (row, *(t.t().contiguous().t() for t in rest)))
    )
    with capture() as run:
        result = dynascope.compare(fast, torch.randn(2, 3))
    assert result.ok
    (finding,) = result.lesser_findings
    assert (finding.kind, source_of(finding)) == ("layout", "a = x * 2")
    main(["why", str(run.root)])
    text = capsys.readouterr().out
    assert "has strides (1, 2), where eager gives (3, 1)" in text
    assert "view() may raise" in text
    assert "numerical finding" not in text


def test_a_copy_where_eager_has_an_alias(capture, source_of):
    def bump(x):
        flat = x.view(-1)
        flat.add_(1)
        return x * 2

    def copying(gm, inputs):
        next(node for node in gm.graph.nodes if node.target == "view").target = lambda x, _: (
            x.flatten().clone()
        )
        next(node for node in gm.graph.nodes if callable(node.target)).op = "call_function"
        gm.recompile()
        return aot_with({})(gm, inputs)

    with capture(numerics=True) as run:
        torch.compile(bump, backend=copying)(torch.ones(2, 2))
    (finding,) = run.recording.findings
    assert "a copy stands where eager has an alias" in finding.message
    assert source_of(finding) == "flat = x.view(-1)"


def test_a_backward_pass_under_the_outer_autocast(capture, source_of):
    def precise(x, weight):
        with torch.autocast("cpu", enabled=False):
            product = x @ weight
        return product.sin().sum()

    x, weight = torch.randn(8, 8), torch.randn(8, 8, requires_grad=True)
    with capture(numerics=True) as run:
        with torch.autocast("cpu"):
            loss = torch.compile(precise, backend="aot_eager")(x, weight)
        loss.backward()
    (finding,) = run.recording.findings
    assert "ran in bfloat16, where eager uses float32, under the autocast" in finding.message
    assert (finding.direction, source_of(finding)) == ("backward", "product = x @ weight")


def test_later_calls_are_checked_at_growing_intervals(capture):
    fast = torch.compile(lambda x: x * 2, backend="aot_eager")
    with capture(numerics=True) as run:
        for _ in range(70):
            fast(torch.ones(2, requires_grad=True)).sum().backward()
    assert [(check.calls, check.compared) for check in run.recording.checks] == [(70, 3 + 4)] * 2


def test_a_call_is_checked_when_its_inputs_share_memory_in_a_new_way(capture):
    def boost(window, other):
        window.mul_(3)
        return window + other

    def reading_early(gm, inputs):
        return lambda window, other: gm(window, other.clone())

    fast, signal = torch.compile(boost, backend=reading_early), torch.arange(8.0)
    with capture(numerics=True) as run:
        for _ in range(5):
            fast(torch.ones(4), torch.ones(4))
        fast(signal[:4], signal[2:6])
    assert [finding.call for finding in run.recording.findings] == [6]


@pytest.mark.parametrize("is_wrong", [False, True])
def test_function_transforms_are_compared(capture, is_wrong):
    def per_sample(x):
        return torch.func.vmap(torch.func.grad(lambda row: row.tanh().sum()))(x)

    backend = aot_with({aten.tanh_backward.default: lambda grad, out: grad * (1 - out)} if is_wrong else {})
    with capture(numerics=True) as run:
        torch.compile(per_sample, backend=backend, fullgraph=True)(torch.randn(3, 4))
    assert [(check.compared, check.notes) for check in run.recording.checks] == [(1, [])]
    assert len(run.recording.findings) == is_wrong


@pytest.mark.parametrize("is_wrong", [False, True])
def test_compiled_autograd_is_compared(capture, is_wrong):
    backend = aot_with({aten.cos.default: torch.sin} if is_wrong else {})
    x = torch.randn(4, requires_grad=True)
    with capture(numerics=True) as run:
        loss = x.sin().sum()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend=backend)):
            loss.backward()
    assert {(check.compared, *check.notes) for check in run.recording.checks} == {(1,)}
    assert len(run.recording.findings) == is_wrong
    assert torch.equal(x.grad, x.sin() if is_wrong else x.cos())


def test_dtensor_graphs_are_compared_unless_they_communicate(run_script):
    output = run_script("""
        import torch, dynascope
        from functorch.compile import nop
        from torch._dynamo.backends.common import aot_autograd
        from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore
        from dynascope.recording import load

        torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
        mesh = init_device_mesh("cpu", (2,))
        x = DTensor.from_local(torch.randn(2, 4), mesh, [Shard(0)]).requires_grad_()
        wrong = aot_autograd(fw_compiler=nop, decompositions={torch.ops.aten.cos.default: torch.sin})
        with dynascope.prepare_debug("dump", numerics=True):
            torch.compile(lambda x: x.tanh() * 2, backend="aot_eager")(x).to_local().sum().backward()
            torch.compile(lambda x: x.cos() + 1, backend=wrong)(x.detach())
            torch.compile(lambda x: x.redistribute(mesh, [Replicate()]) * 2, backend="aot_eager")(x.detach())
        recording = load("dump/rank_0").recording
        print([check.compared for check in recording.checks], [f.operators for f in recording.findings])
    """)
    assert output.stdout.strip() == "[1, 1, 1, 0] [['aten.cos.default']]"
    assert "Numerics: 1 of 3 graphs not compared with eager; 1 finding" in output.stderr
    assert "would be noticed" in output.stderr


def test_what_was_not_compared_comes_first(capture, capsys):
    with capture(numerics=True) as run:
        torch.compile(lambda x: x + 1, backend="aot_eager")(torch.ones(2))
        torch.compile(
            lambda x: x.exponential_(), backend=aot_with(torch._decomp.get_decompositions([aten.exponential]))
        )(torch.ones(2))
    main(["why", str(run.root)])
    printed = capsys.readouterr()
    assert printed.out.startswith("1 of 2 graphs not compared with eager")
    assert "Numerics: 1 of 2 graphs not compared with eager" in printed.err
    assert "no finding" not in printed.out + printed.err


def test_a_skipped_cast_to_fewer_bits_is_a_lesser_finding(source_of):
    def quantize(x):
        narrow = x.half()
        return narrow.float() * 2

    x = torch.arange(20.0) / 7
    result = dynascope.compare(torch.compile(quantize, backend=skipping("half")), x)
    (finding,) = result.lesser_findings
    assert (result.ok, source_of(finding)) == (True, "narrow = x.half()")
    assert "skips a cast to float16 and back" in finding.message
    assert not dynascope.compare(torch.compile(quantize, backend="aot_eager"), x).lesser_findings


def test_casts_that_are_written_to_or_moved_are_no_obstacle():
    def widened(x):
        return x.half().float().mul_(2)

    def moved(x):
        return (x.bfloat16().to("cpu").sin() * 3) @ x.bfloat16()

    x = torch.rand(8, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert dynascope.compare(widened, x).ok and dynascope.compare(moved, x).ok
