"""`dynascope diff`, and `why` on a line or a kernel, on real compilations."""

import itertools
import runpy
import textwrap

import pytest
from diagnosing.support import command

STEP = """
def step(x, w):
    h = x @ w
    y = h.sin() * 2
    return y.sum(dim=1) - y.amax(dim=1)
"""
CALL = """
import torch
step = torch.compile(step, backend={backend!r}, **{options!r})
for rows in {rows!r}:
    step(torch.ones(rows, 16), torch.ones(16, 32))
"""


@pytest.fixture(scope="module")
def record(capture_into, tmp_path_factory):
    """Dumps a variant of the program, each from a file of another name."""
    folder, numbers = tmp_path_factory.mktemp("diff"), itertools.count()

    def record(source=STEP, backend="eager", rows=(8,), **options):
        script = folder / f"script{next(numbers)}.py"
        script.write_text(textwrap.dedent(source) + CALL.format(backend=backend, options=options, rows=rows))
        with capture_into(script.with_suffix("")) as run:
            runpy.run_path(str(script))
        script.unlink()
        return run.root

    return record


@pytest.fixture(scope="module")
def base(record):
    return record()


@pytest.fixture(scope="module")
def inductor(record):
    return record(backend="inductor")


def first_difference(a, b):
    result = command("diff", a, b, "--json")
    assert (result.status, result.json["same"]) == (1, False)
    first = result.json["differences"][0]
    assert first["stage"] == result.json["first_stage"]
    assert first["message"] in command("diff", a, b).out
    return first


def test_two_runs_of_one_script_are_the_same(torch, run_script, tmp_path):
    script = """
        import sys, torch, dynascope

        NAMES = {"alpha", "beta", "gamma", "delta"}

        def step(x, activation):
            y = activation(x) * len(NAMES)
            return y * 2 if y.sum() > 0 else y

        with dynascope.prepare_debug(sys.argv[1]):
            for size, activation in ((4, torch.sin), (5, torch.sin), (5, lambda x: x + 1)):
                x = torch.ones(size, requires_grad=True)
                torch.compile(step, backend="aot_eager")(x, activation).sum().backward()
        """
    run_script(script, "a", env={"PYTHONHASHSEED": "1"})
    run_script(script, "b", env={"PYTHONHASHSEED": "2"})
    result = command("diff", tmp_path / "a", tmp_path / "b")
    assert (result.status, result.out.splitlines()[0]) == (0, "No difference")


def test_moved_lines_and_renamed_nodes_are_no_difference(record, inductor):
    moved = "\n\n# A comment.\n" + STEP.replace("h", "hidden").replace("    y =", "\n    y =")
    assert command("diff", inductor, record(moved, backend="inductor")).status == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sin()", "cos()", "sin became cos"),
        ("* 2", "* 3", "mul has other arguments"),
        ("sin()", "sin().abs()", "abs added"),
        (" * 2", "", "mul removed"),
        ("y.amax", "h.amax", "amax reads other values"),
    ],
)
def test_a_changed_operator(record, base, old, new, message):
    first = first_difference(base, record(STEP.replace(old, new)))
    assert (first["stage"], first["function"], first["message"]) == ("operators", "step", message)
    assert new in (first["place_b"] or first["place_a"])["source"]


def test_the_inside_of_a_subgraph_counts(record):
    source = """
        def inner(x):
            return x.{}()

        def step(x, w):
            return torch.cond(w.sum() > 0, inner, lambda x: x + 1, [x])
        """
    a, b = record(source.format("sin")), record(source.format("cos"))
    assert first_difference(a, b)["message"] == "sin became cos"
    (graph,) = command("why", a, f"{a.name}.py:3", "--json").json["graphs"]
    assert [node["operator"] for node in graph["nodes"]] == ["sin"]


def test_swapped_inputs_differ(record):
    a, b = (record(f"def step(x, w):\n    return {p}[0, :4] - {q}[0, :4]\n") for p, q in ("xw", "wx"))
    assert command("diff", a, b).status == 1


PRELUDE = """
import torch, types, zlib
LOG, STATE, _scale_1, _scale_2 = [], types.SimpleNamespace(), 'a', 'a'

@torch._dynamo.assume_constant_result
def constant():
    return torch.tensor([1.0, {constant}])

@torch.compiler.allow_in_graph
def opaque(x):
    return x * {opaque}

SUM, FACTOR, _log_c1, _log_c2 = zlib.{checksum}, {factor}, [], []

@torch.compiler.allow_in_graph
def scaled(x):
    return x * FACTOR

def hook(gradient):
    return gradient * {hook}

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * {backward}
"""
# What the body of `step` is, or what the prelude is filled with, in the one program and in the other.
PAIRS = {
    "index": ("return x.select(dim=0, index={})", 1, 2),
    "string": ("return x + 1, 'layer:{}'", 1, 2),
    "long string": ("return x + 1, 'a' * 500 + '{}'", 1, 2),
    "keyword": ("return x.sum(dim=0, keepdim={})", True, False),
    "sign of zero": ("return x * {}", 0.0, -0.0),
    "dtype": ("return x.to(torch.{})", "int32", "int64"),
    "order of results": ("a, b = x + 1, x + 2; return {}", "a, b", "b, a"),
    "container": ("return {}", "[x + 1]", "(x + 1,)"),
    "key": ("return {{'{}': x + 1}}", "loss", "gain"),
    "input passed on": ("return x + w.sum(), {}", "x", "w"),
    "appended": ("LOG.append({}); return x + 1", 1, 2),
    "attribute stored": ("STATE.{} = x + 1", "a", "b"),
    "global read": ("return x + len(_scale_{})", 1, 2),
    "printed": ("y = x + 1; print(end={!r}); return y * 2", "", " "),
    "after the last graph": ("y = x + 1; print(end=''); return {}", 1, 2),
    "eager loop": ("for _ in range(2):\n        print(end=''); x = x * {}", 2, 3),
    "tensor constant": ("return x[0, :2] + constant()", {"constant": 2.0}, {"constant": 3.0}),
    "opaque function": ("return opaque(x)", {"opaque": 2}, {"opaque": 3}),
    "global called at a break": (
        "y = x + 1; return y, SUM(b'a')",
        {"checksum": "crc32"},
        {"checksum": "adler32"},
    ),
    "global read eagerly": (
        "for _ in range(2):\n        print(end=''); x = x * FACTOR",
        {"factor": 2},
        {"factor": 3},
    ),
    "global of an opaque function": ("return scaled(x)", {"factor": 2}, {"factor": 3}),
    "gradient hook": ("WEIGHT.register_hook(hook); return x * WEIGHT", {"hook": 2}, {"hook": 3}),
    "name like Dynamo's": ("_log_c{}.append(1); return x + 1", 1, 2),
    "string like a device": ("return x + 1, 'cuda:{}'", 0, 1),
    "string like a comment": ("for _ in range(2):\n        print(end='''\n # {}\n'''[:0]); x = x * 2", 1, 2),
    "custom backward": ("return Scale.apply(x * WEIGHT)", {"backward": 2}, {"backward": 3}),
}


def program(body, variant):
    filling = dict.fromkeys(("constant", "opaque", "backward", "factor", "hook"), 0) | {"checksum": "crc32"}
    filling |= variant if isinstance(variant, dict) else {}
    weight = "WEIGHT = torch.ones(1, requires_grad=True)\n"
    return f"{PRELUDE.format(**filling)}{weight}def step(x, w):\n    {body.format(variant)}\n"


@pytest.mark.parametrize("pair", PAIRS)
def test_programs_that_differ_in_one_detail(record, pair):
    body, first, second = PAIRS[pair]
    a, b = record(program(body, first)), record(program(body, second))
    difference = first_difference(a, b)
    assert difference["a"] != difference["b"] or not difference["a"]
    moved = record("\n\n" + program(body, first).replace("w):\n", "w):  # A comment.\n\n"))
    result = command("diff", a, moved)
    assert (result.status, result.out.splitlines()[0]) == (0, "No difference"), result.out


def test_swapped_parameters_differ(record):
    a, b = (record(f"def step({order}):\n    return x.sum() - w.sum()\n") for order in ("x, w", "w, x"))
    assert command("diff", a, b).status == 1


def test_a_global_setting_on_every_release(torch, record, base):
    torch.use_deterministic_algorithms(True)
    try:
        first = first_difference(base, record())
    finally:
        torch.use_deterministic_algorithms(False)
    assert first["message"] == "compiled under other global settings"
    assert "deterministic" in first["b"]


def test_options_that_change_no_kernel(record, inductor):
    result = command("diff", inductor, record(backend="inductor", options={"size_asserts": False}), "--json")
    options, wrapper = result.json["differences"]
    assert (options["a"], options["b"]) == ("size_asserts = unset", "size_asserts = False")
    assert "assert_size_stride" in wrapper["a"]


def test_what_it_cannot_see_is_not_called_the_same(record):
    source = "def step(x, w):\n    return x + 1, lambda: {}\n"
    a, b = record(source.format(1)), record(source.format(2))
    result = command("diff", a, b)
    assert (result.status, result.out.splitlines()[0]) == (2, "No difference in what could be compared")
    assert "makes a function" in result.out
    assert not command("diff", a, b, "--json").json["same"]


def test_nor_is_the_work_of_an_opaque_backend(torch, capture):
    with capture() as run:
        torch.compile(lambda x: x + 1, backend=lambda graph, inputs: lambda x: [x])(torch.ones(1))
    (first, _) = command("diff", run.root, run.root, "--json").json["unseen"]
    assert first.endswith("A does not hold what its backend made of the graph")


def test_a_new_break_is_named_and_its_operators_are_not(record, base):
    broken = record(STEP.replace("    return", "    print(end='')\n    return"))
    first = first_difference(base, broken)
    assert (first["message"], first["place_b"]["line"]) == ("new graph break: call to print", 5)
    stages = {each["stage"] for each in command("diff", base, broken, "--json").json["differences"]}
    assert stages == {"breaks", "functions"}
    assert first_difference(broken, base)["message"] == "graph break removed: call to print"


def test_a_new_recompile(record, base):
    first = first_difference(base, record(rows=(8, 9)))
    assert first["message"] == "new recompile: shape of x changed: [8, 16] -> [9, 16]"


def test_a_changed_shape_shows_in_guards_then_shapes(record, base):
    guard, shape = command("diff", base, record(rows=(9,)), "--json").json["differences"]
    assert (guard["stage"], "size=[8, 16]" in guard["a"], "size=[9, 16]" in guard["b"]) == (
        "guards",
        True,
        True,
    )
    assert (shape["stage"], shape["a"], shape["b"]) == ("shapes", "float32[8, 16]", "float32[9, 16]")


def test_a_changed_fusion(record, inductor):
    first = first_difference(inductor, record(backend="inductor", options={"max_fusion_size": 1}))
    assert first["stage"] == "fusions"
    assert first["a"].count("[") < first["b"].count("[")


def test_changed_kernel_code(record, inductor):
    assert (
        first_difference(inductor, record(backend="inductor", options={"cpp.dynamic_threads": True}))["stage"]
        == "kernels"
    )


def test_from_a_line_to_its_kernel_and_back(inductor):
    script = f"{inductor.name}.py"
    (graph,) = command("why", inductor, f"{script}:4", "--json").json["graphs"]
    assert [(n["operator"], n["values"]) for n in graph["nodes"]] == [
        ("sin", "float32[8, 32]"),
        ("mul", "float32[8, 32]"),
    ]
    (kernel,) = graph["kernels"]
    assert [place["line"] for place in kernel["fused"]] == [5]
    assert f"fused with {script}:5  return y.sum" in command("why", inductor, f"/elsewhere/{script}:4").out

    for name in (kernel["name"], kernel["file"]):
        (found,) = command("why", inductor, name, "--json").json["kernels"]
        assert [place["line"] for place in found["places"]] == [4, 5]
    assert f"{script}:4  y = h.sin() * 2" in command("why", inductor, kernel["name"]).out


def test_an_unknown_kernel_is_answered_with_the_known_ones(inductor):
    result = command("why", inductor, "cpp_fused")
    assert (result.status, "cpp_fused_" in result.err) == (2, True)
