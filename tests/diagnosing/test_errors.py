"""Breaks, errors and exceptions are placed on their true lines, with what they cost."""

import functools
import re
import sys
import traceback

import pytest
from diagnosing.problems import execute
from diagnosing.support import command

from dynascope.analysis import needs
from dynascope.analysis.messages import gist

CAPTURING = """
        torch._dynamo.config.capture_scalar_outputs = True
        torch._dynamo.config.capture_dynamic_output_shape_ops = True"""
SELECTING = """
        class M(nn.Module):
            def forward(self, x):
                kept = x[x > 0]  # made
                doubled = kept * 2
                return kept if doubled.shape[0] > 2 else doubled  # needed"""


@pytest.fixture
def run(torch, capture, tmp_path):
    return functools.partial(execute, torch, folder=tmp_path, capture=capture)


def facts(problem):
    return {
        fact["label"]: fact["place"]["line"] if fact["place"] else fact["text"] for fact in problem["facts"]
    }


@pytest.mark.parametrize(
    "call", ["compile(M(), fullgraph=True)(x)", "export(M(), x)", "export(M(), x, strict=True)"]
)
def test_a_size_is_traced_to_the_line_that_made_it(run, call):
    outcome = run(f"{CAPTURING}{SELECTING}\n        def run(x=torch.randn(8)):\n            {call}\n")
    (error,) = outcome.answer["errors"]
    assert error["place"]["line"] == outcome.line("needed")
    assert facts(error)["size made at"] == outcome.line("made")
    assert "size known only at run time" in error["cause"]
    assert "nonzero" in (text := (outcome.root / error["graph_file"]).read_text("utf-8")) or "kept" in text
    assert outcome.text.count(outcome.place("needed")) == 1
    assert outcome.answer["exceptions"] == []


@pytest.mark.parametrize("read", ["", ".item()"])
def test_a_value_is_not_called_a_size(run, read):
    outcome = run(f"""{CAPTURING}
        def total(x):
            return x.sum(){read}  # made
        def f(x):
            return x + 1 if total(x) > 0 else x  # needed
        def run():
            compile(f)(torch.ones(2))
    """)
    (found,) = outcome.answer["breaks"]
    assert (found["place"]["line"], facts(found)) == (
        outcome.line("needed"),
        {"value made at": outcome.line("made")},
    )
    assert "size" not in found["cause"]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_graph_is_kept(run, strict):
    outcome = run(f"""
        class M(nn.Module):
            def forward(self, x):
                return x.sin()  # sine
        def run():
            export(M(), torch.ones(2), strict={strict})
    """)
    assert (outcome.error, outcome.answer["errors"]) == (None, [])
    assert "aten.sin" in next(outcome.root.glob("exported_0.*")).read_text("utf-8")
    assert "exported_0 of M.forward" in command("why", outcome.root, outcome.place("sine")).out


def test_an_export_names_the_line_that_pinned_a_dynamic_size(run):
    outcome = run("""
        class M(nn.Module):
            def forward(self, x):
                y = x.sin()
                return y + torch.ones(8)  # pinned
        def run():
            export(M(), torch.ones(8), dynamic_shapes=({0: torch.export.Dim("n")},))
    """)
    assert outcome.answer["errors"][0]["place"]["line"] == outcome.line("pinned")


def test_an_export_names_the_line_that_tested_a_dynamic_size(run):
    outcome = run("""
        class M(nn.Module):
            def forward(self, x):
                y = x.sin()
                return y * 2 if x.shape[0] > 4 else y  # tested
        def run():
            export(M(), torch.ones(8), dynamic_shapes=({0: torch.export.Dim("n")},))
    """)
    assert outcome.answer["errors"][0]["place"]["line"] == outcome.line("tested")


def test_a_limit_that_raises_is_not_said_to_run_eagerly(run):
    outcome = run("""
        def run():
            f = compile(lambda x, name: x + len(name), fullgraph=True, backend="eager")
            for number in range(9):
                f(torch.ones(2), str(number))  # call
    """)
    (error,), (group,) = outcome.answer["errors"], outcome.answer["recompiles"]
    assert (error["place"]["line"], group["raised"]) == (outcome.line("call"), True)
    assert "recompile_limit = 8" in error["cause"]
    assert "now eager" not in outcome.text


def test_a_break_in_the_standard_library_names_the_module(run):
    outcome = run("import copy\ndef run():\n    compile(lambda x: copy.copy(x + 1))(torch.ones(2))\n")
    assert "copy" in outcome.answer["breaks"][0]["cause"]


@pytest.mark.parametrize("loop", ["if True:", "for _ in range(2):"])
def test_all_of_a_checkpointed_function_runs_eagerly(run, loop):
    outcome = run(f"""
        def block(x):
            time.time()
            return x.sin()
        def f(x):
            {loop}
                x = checkpoint(block, x * 2, use_reentrant=False)
            return x
        def run():
            both_signs(compile(f))
    """)
    assert "cost: all of the checkpointed function runs eagerly" in outcome.text


def test_a_model_that_never_ran_compiled_in_training(run):
    outcome = run("""
        class M(nn.Module):
            def forward(self, x):
                for _ in range(2):
                    if self.training and x.sum() > 0:
                        x = x * 2
                return x + 1
        def run():
            model = compile(M())
            with torch.no_grad():
                model.eval()(torch.ones(2))
            both_signs(model.train())
    """)
    assert outcome.answer["breaks"][0]["costs"] == [
        "M.forward never ran compiled in training, and nor did anything else"
    ]


def test_an_optimizers_breaks_are_normal_and_come_last(run):
    outcome = run("""
        weight = nn.Parameter(torch.ones(2))
        weight.grad = torch.ones(2)
        optimizer = torch.optim.SGD([weight], lr=torch.tensor(0.1))
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer)
        def update(x):
            optimizer.step()
            print(end="")
            return x + 1
        def run():
            compile(update, backend="eager")(torch.ones(2))
    """)
    first, *others = outcome.answer["breaks"]
    assert (first["kind"], first["normal"]) == ("print", False)
    assert {(found["normal"], found["remedy"]) for found in others} == {(True, "")}


ERRORS = {
    "a and b must have same reduction dim": """
        def product(a, b):
            return a @ b  # here
        def run():
            compile(lambda x: product(x.sin(), x))(torch.ones(3, 4))""",
    "KeyError: 'cos' (in your own backend)": """
        def backend(gm, inputs):
            return [{"sin": 0}[node.target] for node in gm.graph.nodes if node.op == "call_method"]  # here
        def run():
            compile(lambda x: x.sin().cos(), backend=backend)(torch.ones(3))""",
    "ValueError: no (in your own pass)": """
        def refuse(graph):
            raise ValueError("no")  # here
        def run():
            with torch._inductor.config.patch(post_grad_custom_pre_pass=refuse):
                compile(lambda x: x.sin(), backend="inductor")(torch.ones(3))""",
    "RuntimeError: too few (in your own fake kernel)": """
        @torch.library.custom_op("NS::same", mutates_args=())
        def same(x: torch.Tensor) -> torch.Tensor:
            return x.clone()
        @same.register_fake
        def _(x):
            raise RuntimeError("too few")  # here
        def run():
            compile(lambda x: same(x.sin()))(torch.ones(3))""",
    "modified by an inplace operation": """
        def f(x):
            y = x.exp()  # here
            return y.add_(1) * x.sin().exp()
        def run():
            both_signs(compile(f))""",
}


@pytest.mark.parametrize("said", ERRORS)
def test_an_error_is_on_the_deepest_line_of_the_users(run, said):
    outcome = run(ERRORS[said] + "\n")
    (error,) = outcome.answer["errors"]
    assert error["place"]["line"] == outcome.line("here")
    assert said in outcome.text
    assert (outcome.root / error["graph_file"]).is_file()
    assert outcome.answer["exceptions"] == []


INDEXING = """
        def f(x, index):
            y = x.sin()
            z = y[index]  # here
            return z + 1
        def call():
            compile(f, backend={!r})(torch.ones(3), torch.tensor([7]))
"""


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_an_exception_at_run_time_leads(run, backend):
    outcome = run(INDEXING.format(backend) + "        run = call\n")
    (raised,) = outcome.answer["exceptions"]
    assert (raised["type"], raised["place"]["line"]) == (type(outcome.error).__name__, outcome.line("here"))
    assert ("kernel cpp_fused" in facts(raised)["in"]) == (backend == "inductor")
    assert outcome.text.startswith("1 exception at run time")
    frames = traceback.walk_tb(outcome.error.__traceback__)
    assert not [frame for frame, _ in frames if frame.f_globals.get("__name__", "").startswith("dynascope")]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="older Pythons do not tell of caught exceptions")
def test_an_exception_that_the_program_catches(run):
    outcome = run(
        INDEXING.format("aot_eager")
        + """
        def run():
            for _ in range(3):
                try:
                    call()
                except IndexError:
                    pass
    """
    )
    (raised,) = outcome.answer["exceptions"]
    assert (raised["place"]["line"], raised["tags"]) == (outcome.line("here"), [])
    assert "dynascope" not in map(sys.monitoring.get_tool, range(6))


def test_an_exception_outside_compiled_code_is_not_ours_to_report(run):
    outcome = run("def run():\n    compile(lambda x: x + 1)(torch.ones(2))[5]\n")
    assert (type(outcome.error), outcome.answer["exceptions"]) == (IndexError, [])


def test_a_fake_kernel_with_other_strides(run):
    outcome = run("""
        @torch.library.custom_op("NS::turned", mutates_args=())
        def turned(x: torch.Tensor) -> torch.Tensor:
            return x.t().contiguous().t()
        turned.register_fake(lambda x: x.new_empty(x.shape))  # fake
        def f(x):
            return turned(x)  # here
        def run():
            compile(f, backend="inductor")(torch.ones(3, 5))
    """)
    (raised,) = outcome.answer["exceptions"]
    assert "disagrees with the operator, which returned stride 1 in dimension 0, not 5" in raised["cause"]
    assert (raised["place"]["line"], facts(raised)["fake kernel"]) == (
        outcome.line("here"),
        outcome.line("fake"),
    )


@pytest.mark.parametrize(
    "call",
    ["lambda x: checkpoint(block, x, use_reentrant=False)", "torch.compiler.nested_compile_region(block)"],
)
def test_diff_says_that_operators_moved_into_a_subgraph(run, call):
    source = """
        def block(x):
            return x.sin().cos()
        wrapped = {}
        def f(x):
            for _ in range(3):
                x = wrapped(x).tanh()
            return x
        def run():
            compile(f, backend="eager")(torch.ones(2, requires_grad=True))
    """
    plain, nested = run(source.format("block")), run(source.format(call))
    for a, b, way in ((plain, nested, "into"), (nested, plain, "out of")):
        messages = [each["message"] for each in command("diff", a.root, b.root, "--json").json["differences"]]
        assert [
            text for text in messages if re.search("sin|cos|tanh", text) and "moved " + way not in text
        ] == []
        assert any(f"moved {way} a subgraph" in text for text in messages)


def test_a_build_error_is_not_cut_before_its_reason():
    message = f"CppCompileError: C++ compile error\n\nCommand:\ng++ {'-Ix ' * 900}\n\n"
    message += "Output:\nk.cpp:3:1: error: no tmp2\n"
    assert gist("InductorError", message).text == "CppCompileError: error: no tmp2"


@pytest.mark.parametrize(
    ("later", "kind"),
    [
        ("y = x * n", None),
        ("y = torch.log(x * n)", None),
        ("m = n + 1\n    if m > 2:\n        x = -x", "select"),
        ("n = 3\n    for i in range(n):\n        x = -x", None),
        ("if config.n:\n        x = -x", None),
        ("y = x[:n].sum() + torch.ones(n)", None),
        ("y = layers[n](x)", "unknown"),
        ("y = [x * each for each in n]", None),
        ("y = x * math.log(n)", "unknown"),
        ("y = x * n\n    if y.ndim > 2:\n        x = -x", None),
        ("for i in range(n):\n        x = -x", "loop"),
        ("assert n > 0", "check"),
        ("log.info('%d', n)", "text"),
    ],
)
def test_who_needs_a_number_that_was_read(later, kind):
    lines = f"def f(x):\n    n = x.sum().item()\n    {later}\n".split("\n")
    use = needs.first_use(lines, 2, of_size=False)
    assert (use and use.kind) == kind


@pytest.mark.parametrize(
    ("later", "kind"),
    [
        ("for value in kept:\n        x = x + value", "loop"),
        ("y = kept * 2\n    if len(y) > 2:\n        x = -x", "select"),
        ("y = kept.sum(0, keepdim=True)\n    if len(y) > 2:\n        x = -x", None),
    ],
)
def test_who_needs_a_size(later, kind):
    use = needs.first_use(f"def f(x):\n    kept = x[x > 0]\n    {later}\n".split("\n"), 2, of_size=True)
    assert (use and use.kind) == kind


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("if m.any():\n    y[m] += g(x[m])", "shortcut"),
        (
            "for g in gs:\n    if not len(i):\n        continue\n    y[i] += g(x)\nreturn y.mean()",
            "shortcut",
        ),
        ("if x.numel() == 0:\n    return x.new_zeros(())\nreturn x.sum()", "shortcut"),
        ("if x.numel() == 0:\n    return x.new_zeros(())\nreturn x.mean()", "select"),
        ("if x.numel() == 0:\n    return y - 1\nreturn x.sum()", "select"),
        ("if not m.any():\n    return 0\nreturn x[m].sum() / m.sum()", "select"),
        ("if x.isnan().any():\n    x = torch.zeros_like(x)", "select"),
        ("if m.any():\n    x = x.clamp(-9, 9)", "select"),
        ("if n.max() > 4:\n    x = x[:, :4]", "branch"),
        ("if x.isnan():\n    return None\nreturn x", "branch"),
        ("if not self.ready:\n    self.start(x)", "branch"),
        ("global N\nif x > 0:\n    N += 1", "branch"),
        ("if x > 0:\n    raise E", "check"),
        ("try:\n    if x > 0:\n        raise E\nexcept E:\n    pass", "branch"),
    ],
)
def test_what_a_branch_is_for(body, kind):
    lines = ["def f():", *(f"    {line}" for line in body.split("\n"))]
    assert needs.use_at(lines, next(n for n, line in enumerate(lines, 1) if " if " in line)) == kind


def recompiles(outcome):
    return [(group["origin"], group["fix"], group["normal"]) for group in outcome.answer["recompiles"]]


def test_a_size_is_not_said_to_need_marking_if_the_code_tells_the_calls_apart(run):
    outcome = run("""
        def run():
            f = compile(lambda x: torch.cat([part.softmax(0) for part in x.split(4)]))
            return [f(torch.ones(n)) for n in (8, 12)]
    """)
    assert recompiles(outcome) == [("condition", "", False)]


def test_a_normal_change_does_not_hide_a_parameters_size(run):
    outcome = run("""
        class Block(nn.Linear):
            def forward(self, x):
                return super().forward(x.sin())
        def run():
            first, second = Block(4, 4), Block(4, 8)
            compile(second)(compile(first)(torch.ones(4)))
    """)
    assert recompiles(outcome) == [("static", "dynamic_sources", False)]


def test_a_scheduler_that_set_nothing_is_not_blamed(run):
    outcome = run("""
        def run():
            weight = nn.Parameter(torch.ones(2))
            weight.grad = torch.ones(2)
            optimizer = torch.optim.SGD([weight], lr=0.5)
            step = compile(optimizer.step, backend="eager")
            idle = torch.optim.lr_scheduler.StepLR(optimizer, 9)
            for rate in (0.1, 0.2):
                optimizer.param_groups[0]["lr"] = rate
                step()
    """)
    assert "a scheduler or your own code rewrites" in outcome.text


def test_a_saved_tensor_that_the_caller_changes(run):
    outcome = run("""
        def run():
            y = compile(lambda x: x.exp())(torch.ones(2, requires_grad=True))
            y.add_(1).sum().backward()
    """)
    assert outcome.answer["exceptions"][0]["fix"] == "out_of_place"
