"""Code that Inductor really generated for CUDA: stored, and made afresh where torch is a CUDA build."""

import subprocess
import sys
from pathlib import Path

import pytest

from dynascope.cli import main
from dynascope.parsers.assembly import kernel_lines
from dynascope.parsers.wrapper import Wrapper
from dynascope.recording import load

HERE = Path(__file__).parent
# Each call's kind of kernel, and a word of each line that it is made of.
CALLS = {
    "plain": [("triton_poi", ["relu"]), ("extern_kernels.mm", ["relu"]), ("triton_per", ["exp"])],
    "users": [("triton_poi", ["sin"]), ("doubling", ["doubling"]), ("triton_poi", ["out + 1"])],
    "partitioned": [
        ("triton_poi", ["sin"]),
        ("extern_kernels.mm", ["sin"]),
        ("torch.ops.simulated", ["unsafe"]),
        ("triton_poi", ["cos"]),
    ],
    "combo": [("triton_poi", ["sin", "cos"])],
    "multi": [("triton_poi", ["relu"]), ("extern_kernels.mm", ["relu"]), ("multi_kernel", ["exp"])],
    "template": [("triton_tem", ["x @ w", "relu"])],
}


@pytest.mark.parametrize("path", sorted(HERE.glob("wrappers/*.txt")), ids=lambda path: path.stem)
def test_stored_wrappers_give_each_call_its_own_source(path):
    wrapper, case = Wrapper(path.read_text()), path.name.partition(".")[0]
    callees = sorted(callee for _, callee in wrapper.kernel_calls())
    kinds = sorted(kind for kind, _ in CALLS[case])
    assert [callee[: len(kind)] for callee, kind in zip(callees, kinds, strict=True)] == kinds
    for name, definition in wrapper.definitions.items():
        assert definition.language == "triton"
        assert len(definition.members) == (2 if name.startswith("multi") else 0)
        if not definition.members:
            compile(definition.source, name, "exec")
            assert definition.source.count("@triton_heuristics.") == 1
            assert "import triton" in definition.source
            assert "async_compile" not in definition.source
            assert definition.is_interpretable != name.startswith(("triton_tem", "doubling"))


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    if not pytest.importorskip("torch").version.cuda:
        pytest.skip("only on a CUDA build of torch")
    folder = tmp_path_factory.mktemp("cuda")
    subprocess.run([sys.executable, HERE / "simulated_cuda.py", folder], check=True)
    return {case: load(folder / case) for case in CALLS}


@pytest.mark.parametrize("case", CALLS)
def test_each_kernel_has_its_source_and_only_its_own_lines(dumps, case):
    dump = dumps[case]
    (graph,) = dump.recording.graphs
    assert not dump.recording.faults
    for kernel, (kind, words) in zip(graph.kernels, CALLS[case], strict=True):
        lines = [dump.source_line(at) for at in kernel.locations]
        assert kernel.name.startswith(kind)
        assert all(word in line for word, line in zip(words, lines, strict=True))
        assert kernel.wrapper_lines
        assert len(kernel.variants) == (2 if kind == "multi_kernel" else 0)
        for file in kernel.variants or [kernel.file] * (kernel.language != "extern"):
            assert "@triton.jit" in dump.read_text(file)
    assert "not while a CUDA graph replays" in dump.read_text(graph.kernels[0].wrapper)


def test_built_code_leads_back_to_the_kernels_lines(dumps):
    dump = dumps["plain"]
    for tuning in dump.recording.graphs[0].tunings:
        source = dump.read_text(tuning.file)
        assert all("num_warps=" in choice.settings for choice in tuning.choices)
        for path, store in zip(tuning.assembly, ["tt.store", "tt.store", "st.global"], strict=True):
            text = dump.read_text(path)
            lines = kernel_lines(text, path.rpartition(".")[2], source)
            origins = {line for row, line in zip(text.split("\n"), lines, strict=True) if store in row}
            assert [source.split("\n")[line - 1].strip()[:8] for line in origins] == ["tl.store"]


def test_why_names_the_line_that_splits_a_cuda_graph(dumps, capsys):
    main(["why", str(dumps["partitioned"].root)])
    (line,) = [line for line in capsys.readouterr().out.split("\n") if "split around this line" in line]
    assert line.endswith("middle = unsafe(before)")


def test_why_says_that_cuda_graphs_were_skipped(capture, torch, capsys):
    def on_the_host(x):
        return x.sin()

    with capture() as run:
        torch.compile(on_the_host, backend="cudagraphs")(torch.ones(3))
    (gap,) = run.recording.cuda_graph_gaps
    assert (gap.kind, run.dump.source_line(gap.location)) == ("skipped", "return x.sin()")
    main(["why", str(run.root)])
    assert "skipped for on_the_host: cpu device" in capsys.readouterr().out
