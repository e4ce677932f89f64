"""Each fix for a break or an error: a program that follows it loses the problem, and keeps its results."""

import re
from typing import NamedTuple

import pytest
from diagnosing.problems import execute

from dynascope.analysis.break_fixes import FIXES

CAPTURING = """
torch._dynamo.config.capture_scalar_outputs = True
torch._dynamo.config.capture_dynamic_output_shape_ops = True
"""
OPERATOR = """
@torch.library.custom_op("NS::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2
"""
FAKE = "double.register_fake(lambda x: torch.empty_like(x))\n"
AUTOGRAD = "double.register_autograd(lambda ctx, gradient: gradient * 2)\n"


class Case(NamedTuple):
    fix: str
    source: str
    edits: tuple = ()  # Old and new text in turn. Any setting is taken from the advice itself.


def function(*lines, before="", options=""):
    body = "".join(f"    {line}\n" for line in lines)
    return f"{before}\ndef f(x):\n{body}\ndef run():\n    return both_signs(compile(f{options}))\n"


SHORTCUT = ("y = x * 2", "kept = x[x > 0]", "if kept.shape[0] == 0:", "    return y", "return y + kept.sum()")
WITHOUT_SHORTCUT = ("    if kept.shape[0] == 0:\n        return y\n", "")
SILENCED = "if not torch.compiler.is_compiling():\n        "
TRACED_BY_SOME = {"item of floats"}
CASES = {
    "branch": Case(
        "select",
        function("if x.sum() > 0:", "    return x.sin()", "return x.cos()"),
        (
            "if x.sum() > 0:\n        return x.sin()\n    return x.cos()",
            "return torch.where(x.sum() > 0, x.sin(), x.cos())",
        ),
    ),
    "branch on an item": Case(
        "select",
        function("total = x.sum().item()", "return x.sin() if total > 0 else x.cos()"),
        (".item()", "", "x.sin() if total > 0 else x.cos()", "torch.where(total > 0, x.sin(), x.cos())"),
    ),
    "branch that changes state": Case(
        "branch_outside",
        function(
            "if x.sum().item() > 0:",
            "    return x * seen",
            "seen.add_(1)",
            "return x + seen",
            before="seen = torch.ones(())",
        ),
        (
            "x * seen\n    seen.add_(1)\n    return x + seen",
            "old(x)\n    return new(x)",
            "compile(f)",
            "f",
            "def f(",
            "old, new = compile(lambda x: x * seen), compile(lambda x: x + seen.add_(1))\ndef f(",
        ),
    ),
    "equal": Case(
        "select",
        function("if torch.equal(x, x.abs()):", "    return x.sin()", "return x.cos()"),
        (
            "if torch.equal(x, x.abs()):\n        return x.sin()\n    return x.cos()",
            "return torch.where((x == x.abs()).all(), x.sin(), x.cos())",
        ),
    ),
    "one_hot": Case(
        "count_classes",
        function("return x * F.one_hot(x.argsort()).sum(0)"),
        ("x.argsort())", "x.argsort(), num_classes=4)"),
    ),
    "distribution": Case(
        "skip_validation",
        function("return torch.distributions.Normal(x, x.exp(), validate_args=True).log_prob(x * 2)"),
        ("=True", "=False"),
    ),
    "side effect in a checkpoint": Case(
        "effect_outside",
        function(
            "for _ in range(2):",
            "    x = checkpoint(block, x, use_reentrant=False)",
            "return x",
            before="class Log:\n    pass\nlog = Log()\n"
            "def block(x):\n    log.last = x.detach().mean()\n    return x.sin()",
        ),
        (
            "    log.last = x.detach().mean()\n    return x.sin()",
            "    return x.sin(), x.detach().mean()",
            "x = checkpoint",
            "x, log.last = checkpoint",
        ),
    ),
    "split by counts": Case(
        "capture_scalars",
        function(
            "counts = torch.stack([(x > 2).sum(), (x <= 2).sum()]).tolist()",
            "first, second = x.split(counts)",
            "return torch.cat([first.sin(), second.cos()])",
        ),
    ),
    "check": Case(
        "assert_async",
        function("if x.isnan().any():", "    raise ValueError('NaN')", "return x.sin()"),
        (
            "if x.isnan().any():\n        raise ValueError('NaN')",
            "torch._assert_async(~x.isnan().any(), 'NaN')",
        ),
    ),
    "shortcut": Case("drop_shortcut", function(*SHORTCUT), WITHOUT_SHORTCUT),
    "shortcut, captured": Case("drop_shortcut", function(*SHORTCUT, before=CAPTURING), WITHOUT_SHORTCUT),
    "shortcut, in one graph": Case(
        "drop_shortcut", function(*SHORTCUT, options=", fullgraph=True"), WITHOUT_SHORTCUT
    ),
    "branch on a size": Case(
        "mask",
        function(
            "kept = x[x > 0]", "return kept.sum() * 2 if len(kept) > 2 else kept.sum()", before=CAPTURING
        ),
        (
            "x[x > 0]",
            "torch.where(x > 0, x, 0)",
            "kept.sum() * 2 if len(kept) > 2 else kept.sum()",
            "torch.where((x > 0).sum() > 2, kept.sum() * 2, kept.sum())",
        ),
    ),
    "loop": Case(
        "loop_outside",
        function("while x.abs().sum() > 1:", "    x = x / 2", "return x"),
        (
            "x = x / 2",
            "x = halve(x)",
            "def f(",
            "halve = compile(lambda x: x / 2)\ndef f(",
            "compile(f)",
            "f",
        ),
    ),
    "item in a message": Case(
        "read_outside",
        function("y = x.sin()", "top = y.max().item()", "print(top)", "return y"),
        (
            "    top = y.max().item()\n    print(top)\n",
            "",
            "compile(f)",
            "show",
            "def run",
            "def show(x):\n    y = compile(f)(x)\n    print(y.max().item())\n    return y\ndef run",
        ),
    ),
    "item of floats": Case(
        "keep_tensor",
        function("first, *_ = x.detach().tolist()", "return x * first", before=CAPTURING),
        ("first, *_ = x.detach().tolist()", "first = x.detach()[0]"),
    ),
    "size for an operator": Case(
        "state_condition",
        function(
            "n = (x.abs() > 1).sum().item()",
            "return x + x.new_ones(n).diff().sum()",
            before=CAPTURING,
        ),
        ("    return x +", "    torch._check(n >= 1)\n    return x +"),
    ),
    "item": Case("capture_scalars", function("return x * (x > 0).sum().item()")),
    "selection": Case("capture_shapes", function("return x[x > 0].sum() + x")),
    "print": Case("defer_print", function("y = x.sin()", "print('y is', y)", "return y * 2")),
    "print with keywords": Case(
        "silence", function("y = x.sin()", "print(end='')", "return y * 2"), ("print", SILENCED + "print")
    ),
    "print in a checkpoint": Case(
        "silence",
        function(
            "return checkpoint(block, x, use_reentrant=False)",
            before="def block(x):\n    print('in')\n    return x.sin()",
        ),
        ("print", SILENCED + "print"),
    ),
    "logger": Case(
        "silence",
        function("log.info('in')", "return x * 2", before="log = logging.getLogger('job')"),
        ("log.info", SILENCED + "log.info"),
    ),
    "clock": Case(
        "call_outside",
        function("now = time.time()", "return x + 0 * now"),
        (
            "    now = time.time()\n",
            "",
            "def f(x)",
            "def f(x, now)",
            "compile(f)",
            "lambda x: compile(f)(x, time.time())",
        ),
    ),
    "a check inside torch": Case(
        "call_outside",
        function("return F.gaussian_nll_loss(x.sin(), x.cos(), x.exp())", options=", fullgraph=True"),
        (
            "F.gaussian_nll_loss(x.sin",
            "(x.sin",
            "compile(f, fullgraph=True)",
            "lambda x: F.gaussian_nll_loss(*compile(f, fullgraph=True)(x))",
        ),
    ),
    "extension": Case(
        "custom_op",
        function("return x * zlib.crc32(b'a')"),
        (
            "x * zlib.crc32(b'a')",
            "double(x)",
            "def f(",
            OPERATOR.replace("* 2", "* zlib.crc32(b'a')")
            + FAKE
            + AUTOGRAD.replace("* 2", "* 3904355907")
            + "def f(",
        ),
    ),
    "backward": Case(
        "backward_outside",
        "w = torch.ones(4, requires_grad=True)\n"
        "def f(x):\n    loss = (x * w).sin().sum()\n    loss.backward()\n    return loss\n"
        "def run():\n    loss = compile(f)(torch.arange(4.0))\n    return loss, w.grad\n",
        ("    loss.backward()\n", "", "    return loss, w", "    loss.backward()\n    return loss, w"),
    ),
    "explicit": Case(
        "remove_break",
        function("y = x.sin()", "torch._dynamo.graph_break()", "return y * 2"),
        ("torch._dynamo.graph_break()", "pass"),
    ),
    "disabled": Case(
        "remove_disable",
        function("return g(x) * 2", before="@torch.compiler.disable\ndef g(x):\n    return x.sin()"),
        ("@torch.compiler.disable\n", ""),
    ),
    "no fake kernel": Case(
        "register_fake",
        function("return double(x) + 1", before=OPERATOR + AUTOGRAD),
        (AUTOGRAD, AUTOGRAD + FAKE),
    ),
    "no gradient": Case(
        "register_autograd",
        OPERATOR
        + FAKE
        + "def run():\n    return compile(lambda x: double(x) + 1)(torch.ones(2, requires_grad=True))\n",
        (FAKE, FAKE + AUTOGRAD),
    ),
    "wrong fake kernel": Case(
        "match_fake",
        OPERATOR
        + FAKE.replace("torch.empty_like(x)", "x.new_empty(2)")
        + "def f(x):\n    y = double(x)\n    return y + torch.ones(y.shape)\n"
        "def run():\n    return compile(f)(torch.ones(3))\n",
        ("x.new_empty(2)", "torch.empty_like(x)"),
    ),
    "pinned size": Case(
        "unmark",
        "def run():\n    x = torch.arange(8.0)\n    torch._dynamo.mark_dynamic(x, 0)\n"
        "    return compile(lambda x: x + torch.ones(8))(x)\n",
        ("torch.ones(8)", "torch.ones(x.shape[0])"),
    ),
    "pinned size in an export": Case(
        "unmark",
        "class M(nn.Module):\n    def forward(self, x):\n        return x + torch.ones(8)\n"
        "def run():\n    x = torch.arange(8.0)\n"
        "    return export(M(), x, dynamic_shapes=({0: torch.export.Dim('n')},))(x)\n",
        (", dynamic_shapes=({0: torch.export.Dim('n')},)", ""),
    ),
    "in place": Case(
        "out_of_place",
        "def f(x):\n    y = x.exp()\n    y += 1\n    return y\n"
        "def run():\n    return compile(f)(torch.ones(2, requires_grad=True))\n",
        ("y += 1", "y = y + 1"),
    ),
}


def problems(outcome):
    answer = outcome.answer
    return [*answer["exceptions"], *answer["errors"], *answer["breaks"]]


def test_every_fix_is_tried():
    assert {case.fix for case in CASES.values()} == set(FIXES)


@pytest.mark.parametrize("name", CASES)
def test_following_the_advice_cures_the_program(torch, capture, tmp_path, name):
    case = CASES[name]
    eager, before = execute(torch, case.source, tmp_path), execute(torch, case.source, tmp_path, capture)
    assert eager.error is None
    if not problems(before) and before.error is None and name in TRACED_BY_SOME:
        pytest.skip("this torch traces it")
    problem = problems(before)[0]
    assert problem["fix"] == case.fix, before.text
    settings = re.findall(r"run `(torch\._dynamo\.config\.[^`]+)`", problem["remedy"])
    assert problem["settings"] == ([] if case.edits else settings)
    assert not any(setting in case.source for setting in settings)

    source = case.source
    for old, new in zip(case.edits[::2], case.edits[1::2], strict=True):
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    after = execute(torch, source, tmp_path, capture, settings)
    assert after.error is None
    assert problems(after) == [], after.text
    assert after.answer["totals"]["graphs"] > 0
    torch.testing.assert_close(after.results, eager.results)
