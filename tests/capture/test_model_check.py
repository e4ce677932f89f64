"""tools/check_models.py passes on real models, and each of its three checks can fail."""

import importlib
import json
import sys
from pathlib import Path

import pytest

import dynascope

pytest.importorskip("torch")
pytest.importorskip("transformers")
pytestmark = [
    pytest.mark.models,
    pytest.mark.skipif(sys.version_info < (3, 12), reason="this Python has no sys.monitoring"),
]


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    return importlib.import_module


def branching(x):
    y = x.sin() + 41
    return y.cos() if y.sum() > 0 else y


def test_models_pass_and_a_second_run_resumes(tool, tmp_path, capsys):
    results = tmp_path / "results.jsonl"
    # Bloom's activation is an autograd.Function, whose inner nodes are no origins.
    models = ["BartForCausalLM", "BloomForCausalLM", "ViTForImageClassification", "NoSuchModel"]
    for _ in range(2):
        assert tool("check_models").main([*models, "--backend", "aot_eager", "--results", str(results)]) == 0
        assert capsys.readouterr().out.endswith("(100.0%)\naot_eager: 3 passed, 0 failed, 1 not counted\n")
    tried = [json.loads(line)["model"] for line in results.read_text().splitlines()]
    assert tried == [*models, "NoSuchModel"]


def test_a_model_of_timm_passes(tool, capsys):
    pytest.importorskip("timm")
    assert tool("check_models").main(["timm/pvt_v2_b0", "--backend", "aot_eager"]) == 0
    assert capsys.readouterr().out.endswith("aot_eager: 1 passed, 0 failed, 0 not counted\n")


def test_wrong_text_gives_different_results(tool, torch, monkeypatch):
    compiled, x = torch.compile(branching, backend="eager"), torch.ones(3)
    expected, decompile = {"y": compiled(x)}, dynascope.decompile
    differences, replay = tool("model_check.trial").differences, tool("model_check.replay")

    with replay.cached_frames() as replacements:
        assert list(differences("right", {"y": compiled(x)}, expected)) == []
    assert (len(replacements.replaced), replacements.unused) == (2, [])

    with replay.cached_frames() as replacements:
        pass
    assert len(replacements.unused) == 2
    monkeypatch.setattr(
        dynascope, "decompile", lambda code: decompile(code).replace("return ", "return 2 * ")
    )
    with replay.cached_frames():
        assert list(differences("wrong", {"y": compiled(x)}, expected)) == [
            "wrong, 1 results differ, first y"
        ]


@pytest.mark.parametrize("kind", ["forward", "backward"])
def test_a_stage_under_another_graph_is_noticed(tool, torch, capture, kind):
    misfiled = tool("model_check.filing").misfiled
    with capture() as run:
        torch.compile(branching, backend="aot_eager")(torch.ones(3, requires_grad=True)).sum().backward()
    assert list(misfiled(run.dump)) == []

    # The names of the files still fit, so only their content can tell.
    first, second = (graph.stage(kind) for graph in run.recording.graphs)
    texts = [(run.root / stage.file).read_text() for stage in (first, second)]
    for stage, text in zip((second, first), texts, strict=True):
        (run.root / stage.file).write_text(text)
    first.nodes, second.nodes = second.nodes, first.nodes
    assert any("comes from another graph" in problem for problem in misfiled(run.dump))


def test_a_kernel_under_another_call_or_graph_is_noticed(tool, torch, capture):
    misfiled = tool("model_check.filing").misfiled
    with capture() as run:
        torch.compile(branching)(torch.ones(3))
    assert list(misfiled(run.dump)) == []

    first, second = run.recording.graphs
    first.kernels[0].wrapper_lines[0] -= 1
    second.kernels[0].nodes = first.kernels[0].nodes
    wrong_line, wrong_nodes = misfiled(run.dump)
    assert f"does not call {first.kernels[0].name}" in wrong_line
    assert f"{second.kernels[0].name} fuses nodes that" in wrong_nodes
