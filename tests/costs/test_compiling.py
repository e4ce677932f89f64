"""Why compiling took long: large graphs, slow steps and cache misses. And why kernels were not fused."""

import json
import shutil
import subprocess
import sys
import textwrap

import pytest

from dynascope.recording import load

torch = pytest.importorskip("torch")
nn = torch.nn


def with_for(x):
    for _ in range(120):
        x = x * 2 * 3
    return x


def with_while(x):
    turn = 0
    while turn < 120:
        x = x * 2 * 3
        turn += 1
    return x


def with_break(x):
    for turn in range(500):
        x = x * 2 * 3
        if turn == 119:
            break
    return x


def with_comprehension(x):
    return torch.stack([x * n * 3 for n in range(120)])


@pytest.mark.parametrize("function", [with_for, with_while, with_break, with_comprehension])
def test_an_unrolled_loop_is_named_with_its_count(capture, say, function):
    with capture() as run:
        torch.compile(function, backend="eager")(torch.ones(2))
    cause = run.recording.graphs[0].size_causes[0]
    assert (cause.kind, cause.count) == ("loop", 120)
    assert run.dump.source_line(cause.location).startswith(("for ", "while ", "return torch.stack"))
    assert "a loop was unrolled 120 times" in say("why", run.root)[1]


def test_the_advice_on_a_loop_works(capture):
    body = torch.compile(lambda x: x * 2 * 3, backend="eager")
    with capture() as run:
        x = torch.ones(2)
        for _ in range(120):
            x = body(x)
    assert [(graph.operators, graph.size_causes) for graph in run.recording.graphs] == [(0, [])]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.linear(x).relu().sin() * 2


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(50))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def test_identical_blocks_and_the_advice_on_them(capture, say):
    model, x = Deep(), torch.ones(4, requires_grad=True)
    with capture() as run:
        torch.compile(model, backend="eager")(x)
    text = say("why", run.root)[1]
    assert "50 identical blocks in layers made 250 of the 250 operators" in text
    assert "unrolled" not in text
    with capture() as run:
        for block in model.layers:
            block.compile(backend="eager")
        model(x)
    assert len(run.recording.graphs) == 1


def test_the_slowest_pass_and_kernel_are_named(capture, say, monkeypatch):
    from dynascope.builder import slow_steps as keeping
    from dynascope.capture.inductor import slow_steps

    for module in (keeping, slow_steps):
        monkeypatch.setattr(module, "SHORTEST_SECONDS", 0)
    with capture() as run:
        torch.compile(lambda x: x.sin() * 0.4321)(torch.ones(8))
    steps = run.recording.slow_steps
    assert [step.name for step in steps if step.kind == "kernel"] == ["cpp_fused_mul_sin_0"]
    assert [step.kind for step in steps].count("pass") == 5
    assert "building cpp_fused_mul_sin_0 took" in say("why", run.root, "--all")[1]


JOB = """
import sys, torch

shift, size, contract = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]

def steady(x):
    return x @ x

def shifted(x):
    y = x @ x
    return torch.addmm(y, x, x, alpha=shift)

def sized(x):
    return x @ x @ x

def tuned(x):
    return x @ x.t()

def passed(x):
    return x.t() @ x

x = torch.ones(4, 4)
torch.compile(steady)(x)
torch.compile(shifted)(x)
torch.compile(sized)(torch.ones(size, size))
torch.compile(tuned, options={"epilogue_fusion": contract == "on"})(x)
torch.compile(passed, options={"post_grad_custom_post_pass": lambda graph: None})(x)
"""


def test_cache_misses_against_the_last_run_a_log_and_diff(tmp_path, say, monkeypatch):
    (tmp_path / "job.py").write_text(textwrap.dedent(JOB))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "dynascope", "run", "--use-cache", "-o", "dump", "job.py"]
    subprocess.run([*command, "2", "4", "on"], check=True, capture_output=True)
    shutil.copytree("dump", "first")
    monkeypatch.setenv("TORCH_TRACE", "logs")
    subprocess.run([*command, "3", "5", "off"], check=True, capture_output=True)

    answers = {each["function"]: each for each in json.loads(say("why", "dump", "--json")[1])["caches"]}
    outcomes = {"steady": "hit", "shifted": "miss", "sized": "miss", "tuned": "miss", "passed": "bypass"}
    assert {name: each["outcome"] for name, each in answers.items()} == outcomes
    assert "a constant in the graph changed" in answers["shifted"]["changes"][0]
    assert answers["shifted"]["place"]["source"] == "return torch.addmm(y, x, x, alpha=shift)"
    assert answers["sized"]["changes"] == [
        "the shape of input 0 changed: torch.Size([4, 4]) -> torch.Size([5, 5])"
    ]
    assert answers["tuned"]["changes"] == ["the setting epilogue_fusion changed: True -> False"]
    assert "custom pass" in answers["passed"]["reasons"][0]
    assert set(load("dump").recording.compilations[0].seconds) == {"dynamo", "cache"}

    logged = json.loads(say("why", "logs", "--json")[1])["caches"]
    assert {each["function"]: each["outcome"] for each in logged} == outcomes
    for second in ("dump", "logs"):
        assert (
            "the setting epilogue_fusion changed: True -> False" in say("diff", "first", second, "--all")[1]
        )


def pipeline(x, w):
    scaled = x.sin()
    product = scaled @ w
    total = product.sum(0)
    centred = product - total
    torch._dynamo.graph_break()
    return centred.cos()


def test_why_a_line_was_not_fused(capture, say):
    with capture() as run:
        torch.compile(pipeline)(torch.randn(32, 32), torch.randn(32, 32))

    def neighbours(offset):
        line = pipeline.__code__.co_firstlineno + offset
        answer = json.loads(say("why", run.root, f"test_compiling.py:{line}", "--json")[1])
        found = (each for kernel in answer["graphs"][0]["kernels"] for each in kernel["unfused"])
        return {each["place"]["source"]: (each["kind"], each["reason"]) for each in found}

    assert neighbours(1) == {"product = scaled @ w": ("library", "extern_kernels.mm is a library call")}
    kind, reason = neighbours(4)["total = product.sum(0)"]
    assert (kind, "the scheduler" in reason) in (("refused", True), ("unexplained", True))
    assert neighbours(4)["torch._dynamo.graph_break()"] == neighbours(6)["torch._dynamo.graph_break()"]
    text = say("why", run.root, f"test_compiling.py:{pipeline.__code__.co_firstlineno + 6}")[1]
    assert "not fused with the code before it" in text
