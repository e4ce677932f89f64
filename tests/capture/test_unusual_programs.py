"""Corners of torch that capture must get through, changing neither results nor guards."""

import re

import pytest

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient


def gradient_of(function, compile, **options):
    x = torch.arange(4.0, requires_grad=True)
    compile(function, **options)(x).sum().backward()
    return x.grad


def custom_function(compile):
    return gradient_of(lambda x: Square.apply(x), compile)


def checkpointing(compile):
    return gradient_of(lambda x: checkpoint(lambda y: y.sin().cos(), x, use_reentrant=False), compile)


def symbolic_sizes(compile):
    return gradient_of(lambda x: x.view(2, -1)[:, 1:] * x.shape[0], compile, dynamic=True)


def data_dependent_sizes(compile):
    return compile(lambda x: x[x > 1].sum() + x.max().item(), fullgraph=True)(torch.arange(4))


def transforms(compile):
    return compile(lambda x: torch.vmap(torch.func.grad(torch.sin))(x))(torch.arange(4.0))


def compiled_autograd(compile):
    x = torch.arange(4.0, requires_grad=True)
    with torch._dynamo.compiled_autograd._enable(compile):
        x.sin().sum().backward()
    return x.grad


def jagged_tensors(compile):
    x = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)], layout=torch.jagged)
    return compile(lambda x: x.sin() * 2)(x).values()


def mutation_and_randomness(compile):
    def step(x):
        x += torch.rand_like(x)
        x[0] = 5
        return x * torch.tensor([1.0, float("inf")])

    with torch.inference_mode():
        return compile(step)(torch.ones(2))


def cond_outside_a_compiled_function(compile):
    x = torch.ones(2)
    return compile(torch.sin)(torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,)))


def a_break_in_a_callee_and_a_context(compile):
    def inner(x):
        with torch.no_grad():
            y = x + 1
            torch._dynamo.graph_break()
        return x * y

    return gradient_of(lambda x: inner(x) + 1, compile)


def the_recompile_limit(compile):
    with torch._dynamo.config.patch(recompile_limit=2):
        compiled = compile(lambda x, text: x + len(text))
        return torch.cat([compiled(torch.ones(1), "#'\"\n" * n) for n in range(4)])


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(
    "program",
    [
        custom_function,
        checkpointing,
        symbolic_sizes,
        data_dependent_sizes,
        transforms,
        compiled_autograd,
        jagged_tensors,
        mutation_and_randomness,
        cond_outside_a_compiled_function,
        a_break_in_a_callee_and_a_context,
        the_recompile_limit,
    ],
)
def test_observing_changes_nothing(capture, program, backend):
    def outcome():
        torch.manual_seed(0)
        with torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True):
            result = program(lambda function, **options: torch.compile(function, backend=backend, **options))
        codes = filter(None, (reference() for reference in torch._dynamo.convert_frame.input_codes.seen))
        entries = [e for code in codes for e in torch._dynamo.eval_frame._debug_get_cache_entry_list(code)]
        return result.tolist(), sorted(len(set(entry.guard_manager.code_parts)) for entry in entries)

    if program is transforms:  # The first that a process compiles has one more guard.
        outcome()
        torch.compiler.reset()
    plain = outcome()
    with capture() as run:
        assert outcome() == plain
    assert run.recording.graphs
    for path in run.root.glob("*.py"):
        compile(path.read_bytes(), path.name, "exec")
        assert not re.search(r"0x[0-9a-f]{6}|(?<![.\d])\d{12,15}(?!\d)", path.read_text()), path.name
    running = ["captured"] if backend == "eager" else ["forward"]
    steppable = {file.path for file in run.recording.files if file.steppable}
    for graph in (graph for graph in run.recording.graphs if graph.backend == backend):
        assert {stage.file for stage in graph.stages if stage.kind in running} <= steppable
        assert all(node.line for stage in graph.stages for node in stage.nodes)
