import json
import shutil

import pytest

from dynascope.cli import main
from dynascope.recording import load

QUICK = ["--warmup", "1", "--repeats", "7", "--cpu-time"]


def test_the_help_says_that_it_runs_the_dumps_code(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "--help"])
    assert "needs torch, and runs code from the dump" in " ".join(capsys.readouterr().out.split())


def test_a_folder_that_is_no_dump(tmp_path, capsys):
    assert main(["bench", str(tmp_path)]) == 2
    assert str(tmp_path) in capsys.readouterr().err


@pytest.fixture(scope="module", params=["inductor", "aot_eager"])
def original(request, capture_into, tmp_path_factory):
    torch = pytest.importorskip("torch")

    def model(x, weight, large):
        hidden = (x @ weight).relu()
        slow = (large @ large).sum()
        return hidden.sum() + slow

    with capture_into(tmp_path_factory.mktemp("bench")) as run:
        x, weight = torch.randn(5, 8), torch.randn(8, 8, requires_grad=True)
        torch._dynamo.mark_dynamic(x, 0)
        torch.compile(model, backend=request.param)(x, weight, torch.randn(400, 400)).backward()
    return run.root


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved")


def test_both_directions_are_timed_and_kept(folder, capsys):
    for _ in range(2):
        assert main(["bench", str(folder), "--all", *QUICK]) == 0
    dump = load(folder)
    forward, backward = dump.recording.benchmarks
    assert (forward.direction, backward.direction) == ("forward", "backward")
    for result in (forward, backward):
        assert result.compiled.repeats == result.eager.repeats == 7
        assert result.compiled.low <= result.compiled.median <= result.compiled.high
        assert result.speedup == result.eager.median / result.compiled.median
        assert result.kernels
        times = [kernel.seconds for kernel in result.kernels]
        assert times == sorted(times, reverse=True)
    lines = [[dump.source_line(place) for place in kernel.locations] for kernel in forward.kernels]
    assert ["slow = (large @ large).sum()"] in lines
    assert "slow = (large @ large).sum()" in capsys.readouterr().out


def test_a_missing_file_costs_only_its_timing(folder, capsys):
    next(folder.glob("*.Captured_Graph.*")).unlink()
    assert main(["bench", str(folder), "--json", *QUICK]) == 1
    forward = json.loads(capsys.readouterr().out)["benchmarks"][0]
    assert (forward["eager"], forward["compiled"]["repeats"]) == (None, 7)
    assert forward["error"].endswith("Captured_Graph.0.py is missing")


def test_an_unknown_graph_or_module(folder, capsys):
    assert main(["bench", str(folder), "--graph", "nothing"]) == 2
    assert main(["bench", str(folder), "--import", "no_such_module"]) == 2
    errors = capsys.readouterr().err
    assert "the dump has __compiled_fn_" in errors
    assert "cannot import no_such_module" in errors


def test_nested_graphs_and_a_backend_without_code(torch, capture, capsys):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            return gradient * 2

    def nested(x):
        return torch.utils.checkpoint.checkpoint(torch.sin, Double.apply(x), use_reentrant=False)

    with capture() as run:
        for backend in ("aot_eager", "eager"):
            torch.compile(nested, backend=backend)(torch.ones(3, requires_grad=True)).sum().backward()
    assert main(["bench", str(run.root), *QUICK]) == 1
    forward, backward, alone = load(run.root).recording.benchmarks
    assert (forward.error, backward.error) == ("", "")
    assert (bool(alone.eager), alone.error) == (True, "compiled: the eager backend leaves no code of its own")
