"""Each fix for a recompile cures a program that has the problem, and keeps its results and gradients."""

import re
import runpy
from contextlib import ExitStack
from textwrap import dedent
from typing import NamedTuple

import pytest
from diagnosing.support import command

from dynascope.analysis.recompile_advice import FIXES

PRELUDE = """\
import torch
from torch import nn
torch.manual_seed(0)
w, out = nn.Parameter(torch.rand(4)), []
def compiled(fn=None, **options):
    return torch.compile(fn, **{"backend": "aot_eager", **options})
"""
FAKE_KERNEL = """
    @torch.library.custom_op("fixes::row_sums", mutates_args=())
    def row_sums(x: torch.Tensor) -> torch.Tensor:
        return x.sum(1)
    @row_sums.register_fake
    def _(x):
        return x.new_empty(%s)
    f = compiled(lambda x: row_sums(x)[:, None] * w, dynamic=True)
    out += [f(torch.rand(n, 4)) for n in (5, 6, 7)]
    """
BATCHES = """
    f = compiled(lambda x: x * w%s)
    for n in (5, 6, 7):
        x = torch.rand(n, 4)
        out.append(f(x))
    """
COUNTER = """
    class Net(nn.Module):
        def forward(self, x):
            return x * w / self.step
    net = Net()
    f = compiled(net)
    for step in range(2, 6):
        net.step = %s
        out.append(f(torch.rand(4)))
    """
OPTIMIZER = """
    optimizer = torch.optim.Adam([w], lr=%s)
    scheduler = torch.optim.lr_scheduler.%s
    step = compiled(optimizer.step)
    for _ in range(3):
        w.grad = torch.rand(4)
        step()
        scheduler.step()
    out.append(w * 1)
    """


class Case(NamedTuple):
    fix: str
    program: str
    says: str  # The part of the advice that is followed.
    edits: tuple = ()  # Pairs of old and new text. With none, the advice's settings are pasted.
    left: int = 0  # The recompiles that the advice says will remain.
    tolerance: float | None = 1e-5  # None if the advice says that other numbers will come out.


CASES = [
    Case(
        "mark_dynamic",
        BATCHES % "",
        "torch._dynamo.mark_dynamic(x, 0)",
        [("    out.", "    torch._dynamo.mark_dynamic(x, 0)\n    out.")],
    ),
    Case("mark_dynamic", BATCHES % "", "dynamic_sources += \",L['x']\""),
    Case("dynamic_sources", BATCHES % ", dynamic=False", "dynamic_sources"),
    Case(
        "dynamic_sources",
        """
        f = compiled(lambda cache, mask: sum(keys * mask for keys in cache) * w)
        out += [f([torch.rand(n, 4) for _ in range(15)], torch.rand(n, 1)) for n in (5, 6)]
        """,
        r"L\['cache'\]\[\d+\]",
    ),
    Case("dynamic_sources", "f = compiled(lambda n: w * n)\nout += [f(2), f(3), f(4)]", "L['n']"),
    Case(
        "dynamic_sources",
        "f = compiled(lambda p: p.sum() * w)\nout += [f(nn.Parameter(torch.rand(n))) for n in (5, 6, 7)]",
        "L['p']",
    ),
    Case("module_integers", COUNTER % "step", "L['self'].step"),
    Case(
        "module_integers",
        COUNTER % "step",
        "torch._dynamo.config.allow_unspec_int_on_nn_module = True",
        [("net = Net()", "torch._dynamo.config.allow_unspec_int_on_nn_module = True\nnet = Net()")],
        left=1,
    ),
    Case(
        "duck_sizing",
        "f = compiled(lambda x: x * w[0], dynamic=True)\nout += [f(torch.rand(6, 6)), f(torch.rand(6, 9))]",
        "use_duck_shape = False",
    ),
    Case(
        "duck_sizing",
        "f = compiled(lambda x: x @ w, dynamic=True)\nout += [f(torch.rand(4, 4)), f(torch.rand(6, 4))]",
        "use_duck_shape = False",
    ),
    Case(
        "recompile_limit",
        """
        class Block(nn.Module):
            def forward(self, x):
                return x * w * len(self.name)
        blocks = [Block() for _ in range(4)]
        for number, block in enumerate(blocks):
            block.name = "b" * number
            out.append(compiled(block)(torch.rand(4)))
        """,
        "recompile_limit = 64",
        left=3,
    ),
    Case(
        "shape_for_len", FAKE_KERNEL % "len(x)", "x.shape[0] in place of len(x)", [("len(x)", "x.shape[0]")]
    ),
    Case("drop_int", FAKE_KERNEL % "int(x.size(0))", "remove the int()", [("int(x.size(0))", "x.size(0)")]),
    Case(
        "loop_outside",
        """
        def body(h, row):
            return (h + row * w).tanh()
        @compiled
        def f(x, h):
            for i in range(x.shape[0]):
                h = body(h, x[i])
            return h
        out += [f(torch.rand(n, 4), torch.ones(4, requires_grad=True)) for n in (2, 3, 5)]
        """,
        "compile its body",
        [("@compiled\n", ""), ("def body", "@compiled\ndef body")],
    ),
    Case(
        "index_outside",
        """
        class Block(nn.Module):
            def forward(self, x, memory):
                return x * w + memory[self.depth]
        blocks, memory = [Block() for _ in range(3)], [torch.rand(4) for _ in range(3)]
        for depth, block in enumerate(blocks):
            block.depth = depth
            out.append(compiled(block)(torch.rand(4), memory))
        """,
        "indexing with self.depth outside",
        [("memory[self.depth]", "memory"), ("memory))", "memory[block.depth]))")],
    ),
    Case(
        "append_outside",
        """
        @compiled
        def f(x, seen):
            seen.append(x * w)
        for _ in range(3):
            f(torch.rand(4), out)
        """,
        "append it to seen outside",
        [
            ("seen.append(x * w)", "return x * w"),
            ("f(torch.rand(4), out)", "out.append(f(torch.rand(4), out))"),
        ],
    ),
    Case(
        "number_as_tensor",
        COUNTER % "step / 3",
        "make self.step a tensor",
        [("step / 3", "torch.tensor(step / 3)")],
    ),
    Case(
        "tensor_learning_rate",
        OPTIMIZER % (0.1, "ExponentialLR(optimizer, 0.5)"),
        "lr=torch.tensor(",
        [("lr=0.1", "lr=torch.tensor(0.1)")],
    ),
    Case(
        "fixed_momentum",
        OPTIMIZER % ("torch.tensor(0.1)", "OneCycleLR(optimizer, 0.1, total_steps=20)"),
        "cycle_momentum=False",
        [("=20", "=20, cycle_momentum=False")],
        tolerance=None,
    ),
    Case(
        "fixed_momentum",
        OPTIMIZER % (0.1, "OneCycleLR(optimizer, 0.1, total_steps=20)"),
        "lr=torch.tensor(value), and pass cycle_momentum=False",
        [("lr=0.1", "lr=torch.tensor(0.1)"), ("=20", "=20, cycle_momentum=False")],
        tolerance=None,
    ),
    Case(
        "create_once",
        """
        import gc
        f = compiled(lambda noise: w * 2 if noise.kind is not None and id(noise) else w)
        class Noise:
            kind = 1
        for _ in range(3):
            out.append(f(Noise()))
            gc.collect()
        """,
        "create that object once",
        [("for _", "noise = Noise()\nfor _"), ("f(Noise())", "f(noise)")],
    ),
    Case(
        "dynamic_sources",
        """
        f = compiled(lambda x: x * w * min(1.0, STEP / 10))
        for STEP in range(2, 6):
            out.append(f(torch.rand(4)))
        """,
        "G['STEP']",
    ),
    Case(
        "dynamic_sources",
        """
        class Layer(nn.Linear):
            def forward(self, x):
                return super().forward(x).sum() * w
        layers = [Layer(n, n) for n in (3, 5, 6)]
        out += [compiled(layer)(torch.rand(2, layer.in_features)) for layer in layers]
        """,
        "_parameters['weight']",
    ),
    Case(
        "dynamic_sources",
        """
        @compiled
        def f(x):
            y = x * w
            torch._dynamo.graph_break()
            return y.sum(0)
        out += [f(torch.rand(n, 4)) for n in (5, 6, 7)]
        """,
        "L['x'],L['y']",
    ),
    Case(
        "dynamic_sources",
        """
        f = compiled(lambda weights, updates: torch._foreach_sub(weights, updates)[0].sum() * w)
        out += [f([nn.Parameter(torch.rand(n, n + 4))], [torch.rand(n, n + 4)]) for n in (2, 3, 5)]
        """,
        "L['weights'][0],L['updates'][0]",
    ),
    Case(
        "dynamic_sources",
        """
        class Cache(nn.Module):
            size, keys = 2, torch.zeros(32, 4)
            def forward(self, x):
                self.keys[self.size : self.size + 2] = x
                self.size += 2
                return self.keys.sum(0)
        cache = Cache()
        cache.size = 2
        f = compiled(nn.Sequential(cache))
        out += [f(torch.rand(2, 4)) * w for _ in range(4)]
        """,
        "._modules['0'].size",
    ),
    Case(
        "contiguous",
        "f = compiled(lambda x: x * w)\nout += [f(x) for x in (torch.rand(4, 4), torch.rand(4, 4).t())]",
        "x.contiguous()",
        [("f(x)", "f(x.contiguous())")],
    ),
    Case(
        "one_dtype",
        "f = compiled(lambda x: x * w)\nout += [f(x) for x in (torch.rand(4), torch.rand(4).double())]",
        "x.to(torch.float32)",
        [("f(x)", "f(x.to(torch.float32))")],
    ),
    Case(
        "one_number_type",
        "f = compiled(lambda n: w * n)\nout += [f(n) for n in (2, 2.0)]",
        "float(n)",
        [("f(n)", "f(float(n))")],
    ),
    Case(
        "one_grad_context",
        """
        f, x = compiled(lambda x: x * w), torch.rand(4)
        for context in (torch.no_grad(), torch.inference_mode()):
            with context:
                y = f(x)
            out.append(y.clone() * w)
        """,
        "torch.no_grad() in place of torch.inference_mode()",
        [("torch.inference_mode()", "torch.no_grad()")],
    ),
    Case(
        "setting_first",
        """
        f = compiled(lambda x: x * w)
        out.append(f(torch.rand(4)))
        torch.use_deterministic_algorithms(True)
        out.append(f(torch.rand(4)))
        torch.use_deterministic_algorithms(False)
        """,
        "choose deterministic_algorithms once",
        [
            ("torch.use_deterministic_algorithms(True)\n", ""),
            ("f = ", "torch.use_deterministic_algorithms(True)\nf = "),
        ],
    ),
    Case(
        "attribute_first",
        """
        class Net(nn.Module):
            def forward(self, x):
                if not hasattr(self, "table"):
                    self.table = torch.arange(4.0)
                return x * w + self.table
        net = Net()
        out += [compiled(net)(torch.rand(4)) for _ in range(3)]
        """,
        "set self.table before the first call",
        [("net = Net()", "net = Net()\nnet.table = torch.arange(4.0)")],
    ),
    Case(
        "create_once",
        """
        def make_class():
            class Options:
                scale = 2
            return Options
        f, kinds = compiled(lambda options: w * options.scale), [make_class() for _ in range(3)]
        out += [f(kind()) for kind in kinds]
        """,
        "create the class of options once",
        [("[make_class() for _ in range(3)]", "[make_class()] * 3")],
    ),
    Case(
        "one_backend",
        """
        def f(x):
            return x * w
        def wrap():
            return torch.compile(f, backend=lambda graph, inputs: graph.forward)
        out += [wrap()(torch.rand(4)) for _ in range(3)]
        """,
        "torch.compile on this function once",
        [("out += [wrap()", "kept = wrap()\nout += [kept")],
    ),
    Case(
        "remove_break",
        """
        f = compiled(lambda x: x * w * (x > 0.5).sum().item())
        out += [f(torch.linspace(0, top, 4)) for top in (1, 2, 0.6)]
        """,
        "remove the graph break",
        [(".item()", "")],
    ),
]


def test_every_fix_has_a_case():
    assert {case.fix for case in CASES} == set(FIXES)


@pytest.fixture
def run(torch, capture, tmp_path):
    def run(name, text, limit):
        file = tmp_path / f"{name}.py"
        file.write_text(PRELUDE + text)
        torch.compiler.reset()
        with ExitStack() as stack:
            stack.enter_context(
                torch._dynamo.config.patch(recompile_limit=limit, allow_unspec_int_on_nn_module=False)
            )
            stack.enter_context(torch.compiler.config.patch(dynamic_sources=""))
            stack.enter_context(torch.fx.experimental._config.patch(use_duck_shape=True))
            with capture() as captured:
                names = runpy.run_path(str(file))
        sum(each.sum() for each in names["out"]).backward()
        return command("why", captured.root, "--json").json, [*names["out"], names["w"].grad]

    return run


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.fix)
def test_following_the_advice_cures_the_program(torch, run, case):
    program, limit = dedent(case.program), 2 if case.fix == "recompile_limit" else 8
    before, expected = run("before", program, limit)
    (found,) = (group for group in before["recompiles"] if not group["normal"])
    assert found["fix"] == case.fix, found
    assert case.says in found["remedy"]
    assert all(line in found["remedy"] for line in found["settings"])
    assert found["changes_results"] == bool(re.search("changes what the program computes", found["remedy"]))

    for old, new in case.edits:
        assert program.count(old) == 1
        program = program.replace(old, new)
    after, actual = run("after", program if case.edits else "\n".join([*found["settings"], program]), limit)
    assert after["totals"]["recompiles"] == before["totals"]["recompiles"] - found["count"] + case.left, (
        after["recompiles"]
    )
    assert not any(group["hit_limit"] for group in after["recompiles"])
    assert after["totals"]["breaks"] <= before["totals"]["breaks"]
    assert after["errors"] == []
    if case.tolerance is None:
        assert found["changes_results"]
    else:
        torch.testing.assert_close(
            actual, expected, rtol=case.tolerance, atol=case.tolerance, check_dtype=False
        )
