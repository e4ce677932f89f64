"""From a user's line to its kernels, and back."""

import pytest


def by_line(graph, direction):
    return {entry.location.line: entry for entry in graph.provenance if entry.direction == direction}


def kernels_of(graph, direction):
    return [kernel for kernel in graph.kernels if kernel.direction == direction]


def test_a_kernel_names_its_nodes_lines_and_buffers(trained, training):
    first, product, last = kernels_of(trained.recording.graphs[0], "forward")
    assert (first.name, first.language) == ("cpp_fused_mul_relu_0", "cpp")
    assert first.nodes == ["mul", "relu"]
    assert first.operators == ["aten.mul.Tensor", "aten.relu.default"]
    assert first.captured_nodes == ["mul", "h"]
    assert [place.line for place in first.locations] == [training.line("relu")]
    # The product is not blamed for the operators that feed it.
    assert (product.name, product.language, product.file) == ("extern_kernels.mm", "extern", "")
    assert (product.nodes, product.captured_nodes) == (["mm"], ["y"])
    assert (product.reads, product.writes) == (["buf0", "primals_2"], ["buf1"])
    assert last.nodes == ["view", "abs_1", "sum_1"]
    assert [place.line for place in last.locations] == [training.line("abs"), training.line("sum")]


def test_a_line_names_its_nodes_and_kernels(trained, training):
    (graph,) = trained.recording.graphs
    forward = by_line(graph, "forward")[training.line("abs")]
    assert (forward.captured_nodes, forward.post_grad_nodes) == (["view", "z"], ["view", "abs_1"])
    assert forward.kernels == [kernels_of(graph, "forward")[2].name]

    backward = by_line(graph, "backward")
    assert "sign" in backward[training.line("abs")].post_grad_nodes
    assert "z" in backward[training.line("abs")].captured_nodes
    assert backward[training.line("abs")].kernels == [kernels_of(graph, "backward")[0].name]
    assert backward[training.line("@")].kernels == ["extern_kernels.mm", "extern_kernels.mm#2"]


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_both_ways_agree_with_the_files(trained, direction):
    (graph,) = trained.recording.graphs
    stage, lines = graph.stage("post_grad", direction), by_line(graph, direction)
    kernels = kernels_of(graph, direction)
    there = {(place.line, kernel.name) for kernel in kernels for place in kernel.locations}
    assert there == {(line, name) for line, entry in lines.items() for name in entry.kernels} != set()
    for kernel in kernels:
        assert kernel.stage == stage.file
        assert set(kernel.nodes) <= {node.name for node in stage.nodes}
        assert set(kernel.captured_nodes) <= {node.name for node in graph.stage("captured").nodes}
        (number,) = kernel.wrapper_lines
        call = trained.dump.read_text(kernel.wrapper).split("\n")[number - 1]
        assert call.strip().startswith(f"{kernel.callee}(")
        assert all(f"\n{op}: " in trained.dump.read_text(graph.stage("ir_pre_fusion", direction).file)
                   for op in kernel.operations)  # fmt: skip


def test_views_fallbacks_concatenation_branches_and_mutation(capture, torch):
    def tangle(x, w, flag):
        unused = x.tan()  # noqa: F841
        h = (x * 2).t().sin()
        values, _ = (h.t() @ w).sort()
        joined = torch.cat([values @ w, x @ w], 1)
        picked = torch.cond(flag, lambda t: t.exp(), lambda t: t.clone(), (joined,))
        w.add_(1)
        return picked

    with capture() as run:
        torch.compile(tangle)(torch.ones(4, 4), torch.ones(4, 4), torch.tensor(True))
    (graph,) = run.recording.graphs
    kernels = {kernel.name: kernel for kernel in graph.kernels}
    lines = by_line(graph, "forward")

    def kernels_at(offset):
        return [kernels[name] for name in lines[tangle.__code__.co_firstlineno + offset].kernels]

    assert kernels_at(1) == []
    assert {"mul", "sin"} <= set(kernels_at(2)[0].nodes)
    _, sort = kernels_at(3)
    assert sort.callee == "torch.ops.aten.sort.stable"
    assert sort.callee in run.dump.read_text(sort.wrapper).split("\n")[sort.wrapper_lines[0] - 1]
    left, right = sorted(kernels_at(4), key=lambda kernel: not set(sort.writes) & set(kernel.reads))
    assert set(sort.writes) <= set(left.reads)
    *branches, condition = kernels_at(5)
    assert {*left.writes, *right.writes} <= set(condition.reads)
    (exp,) = (kernel for kernel in branches if "exp" in kernel.name)
    assert exp.nodes == ["cond"]
    assert f"{exp.callee}(" in run.dump.read_text(exp.wrapper).split("\n")[exp.wrapper_lines[0] - 1]
    assert "into arg1_1" in run.text("*.svg")


def test_routines_that_write_in_place_have_their_wrapper_lines(capture, torch):
    def in_place(x, index):
        spectrum = torch.fft.fft(x.to(torch.complex64)).real
        scattered = x.scatter_reduce(0, index, spectrum, "prod")
        return scattered.index_put((scattered > 0,), x[0]).bernoulli_(0.5)

    with capture() as run:
        torch.compile(in_place)(torch.ones(4), torch.arange(4))
    (graph,) = run.recording.graphs
    lines = run.dump.read_text(graph.stage("output_code").file).split("\n")
    assert "aten.copy_" in [kernel.callee for kernel in graph.kernels]
    for kernel in graph.kernels:
        (number,) = kernel.wrapper_lines
        assert f"{kernel.callee.removeprefix('aten')}(" in lines[number - 1]


def test_the_line_that_calls_a_module_covers_what_the_module_does(capture, torch):
    layer = torch.nn.Linear(4, 4, bias=False)

    def inner(x):
        return layer(x)

    def outer(x):
        return inner(inner(x))

    with capture() as run, torch.no_grad():
        torch.compile(outer)(torch.ones(2, 4))
    (graph,) = run.recording.graphs
    both = ["extern_kernels.mm", "extern_kernels.mm#2"]
    assert {e.location.function: e.kernels for e in graph.provenance} == {"inner": both, "outer": both}
    assert [place.function for kernel in graph.kernels for place in kernel.locations] == ["inner", "inner"]
    assert graph.kernels[0].wrapper_lines < graph.kernels[1].wrapper_lines
