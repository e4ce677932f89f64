"""A real log gives what a live capture of the same program gives, whether or not that capture was running."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from diagnosing.support import PROGRAMS, command, marked

from dynascope.ingest.opening import open_run
from dynascope.recording import load

HERE = Path(__file__).parent / "programs"
KERNELS = HERE / "layer.py"


def trace(logs, dump, *programs, **env):
    pytest.importorskip("torch")
    words = [sys.executable, HERE / "traced.py", dump, *programs]
    result = subprocess.run(
        words, env={**os.environ, "TORCH_TRACE": str(logs), **env}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-5000:]
    return logs


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("like")
    programs = PROGRAMS / "causes.py", KERNELS
    fresh = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
    trace(root / "beside", root / "dump", *programs, **fresh)
    trace(root / "alone", "-", *programs, INDUCTOR_PROVENANCE="1", **fresh)
    return root


@pytest.fixture(scope="module", params=["alone", "beside"])
def logs(root, request):
    return root / request.param


@pytest.fixture(scope="module")
def pair(root, logs):
    (read,) = open_run(logs)
    assert read.problems == [] and read.recording.complete
    return load(root / "dump").recording, read.recording


@pytest.fixture(scope="module")
def answers(root, logs):
    return [command("why", run, "--json").json for run in (root / "dump", logs)]


def is_recent(recording):
    return tuple(map(int, recording.torch_version.split(".")[:2])) >= (2, 13)


def assert_same_breaks(live, log):
    assert [(b.compilation, b.location and b.location.line, b.reason) for b in log.breaks] == [
        (b.compilation, b.location and b.location.line, b.reason) for b in live.breaks
    ]
    for a, b in zip(live.breaks, log.breaks, strict=True):
        assert (b.context, b.obstacle) == (a.context, a.obstacle)
        is_open = b.effect == "frame_eager_or_error" and not is_recent(live)
        assert a.effect in (("frame_eager", "error") if is_open else (b.effect,))


def nodes_of(recording):
    def layout(node):
        is_printed = len(node.values) == 1 and node.op != "output"
        return [(value.shape, value.dtype, value.stride) for value in node.values if is_printed]

    return [
        (graph.compilation, kind, stage.direction, node.name, node.op, node.target, node.inputs, layout(node))
        for graph in recording.graphs
        for kind in ("captured", "joint", "forward", "backward", "post_grad")
        for stage in graph.stages
        for node in stage.nodes * (stage.kind == kind)
    ]


def test_compilations(pair):
    live, log = (
        [(c.id, c.function, bool(c.transformed), len(c.graphs)) for c in r.compilations] for r in pair
    )
    assert log == live and len(log) > 60


def test_breaks(pair):
    assert_same_breaks(*pair)
    assert len(pair[1].breaks) > 12


def test_the_way_to_a_nested_break(answers):
    line = marked(PROGRAMS / "causes.py", "nested")
    live, log = (next(b["path"] for b in each["breaks"] if b["place"]["line"] == line) for each in answers)
    assert log == live and len(log) == 3


def test_recompiles(pair):
    live, log = pair
    assert [(r.compilation, r.limit) for r in log.recompiles] == [
        (r.compilation, r.limit) for r in live.recompiles
    ]
    valued = 0
    for a, b in (
        (x.failures[0], y.failures[0]) for x, y in zip(live.recompiles, log.recompiles, strict=True)
    ):
        assert (b.subject, b.entry) == (a.subject, a.entry)
        assert b.kind == a.kind or (a.subject, b.kind) == ("mode", "identity")  # A log has an enum's address.
        assert b.old in (a.old, "") and b.new in (a.new, "", "?")
        assert b.location == a.location or (b.location is None and not is_recent(live))
        valued += (b.old, b.new) == (a.old, a.new)
    assert valued >= len(live.recompiles) - (3 if is_recent(live) else 6)


def test_recompiles_have_the_same_root_causes(answers):
    live, log = (sorted(group["compilations"] for group in answer["recompiles"]) for answer in answers)
    assert log == live


def test_a_caller_is_the_true_one_or_unknown(pair):
    callers = [(a.caller, b.caller) for a, b in zip(*(each.recompiles for each in pair), strict=True)]
    assert all(log in (live, None) for live, log in callers) and any(log for _, log in callers)


def test_graphs(pair):
    live, log = map(nodes_of, pair)
    assert log == live and len(log) > 200


def test_arguments_and_lines_of_nodes(pair):
    live, log = (
        [
            (n.name, n.arguments, n.stack[-1:])
            for g in r.graphs
            for n in g.stage("captured").nodes
            if n.op.startswith("call")
        ]
        for r in pair
    )
    assert log == live


def test_guards(pair):
    live, log = ([{(g.kind, g.code) for g in c.guards} for c in r.compilations] for r in pair)
    assert log == live


def test_kernels(pair):
    live, log = ([(k.name, k.direction, k.language) for g in r.graphs for k in g.kernels] for r in pair)
    assert log == live and {language for _, _, language in log} == {"cpp", "extern"}


def test_a_line_leads_to_its_library_call(logs):
    (graph,) = command("why", logs, f"layer.py:{marked(KERNELS, 'product')}", "--json").json["graphs"]
    assert "extern_kernels.mm" in [kernel["name"] for kernel in graph["kernels"]]


def test_provenance_gives_each_kernel_its_lines(root):
    live, log = load(root / "dump").recording, open_run(root / "alone")[0].recording
    if not is_recent(live):
        pytest.skip("this torch has no INDUCTOR_PROVENANCE")
    a, b = ([k for k in r.graphs[-1].kernels if k.language == "cpp"] for r in (live, log))
    assert [set(k.locations) for k in b] == [set(k.locations) for k in a] and all(k.locations for k in a)
    assert sorted(b[0].nodes) == sorted(a[0].nodes)


def test_both_have_a_timeline_that_agrees_with_the_metrics(pair):
    for recording in pair:
        last = recording.compilations[-1]
        (whole,) = (
            s for s in recording.spans if (s.name, s.compilation) == ("entire_frame_compile", last.id)
        )
        assert whole.seconds == pytest.approx(sum(last.seconds.values()) - last.seconds["backward"], rel=0.2)


def test_diff_finds_no_difference_from_the_capture(root):
    assert command("diff", root / "dump", root / "beside", "--json").json["differences"] == []


def test_an_imported_dump_answers_as_its_log_does(root, tmp_path):
    assert command("import", root / "alone", "-o", tmp_path).status == 0
    assert command("why", tmp_path, "--json").json == command("why", root / "alone", "--json").json
    assert command("diff", tmp_path, root / "alone").status == 0
    for script in tmp_path.glob("*.py"):
        compile(script.read_text("utf-8"), script.name, "exec")


def test_a_cache_hit_does_not_blame_the_program_that_filled_the_cache(tmp_path):
    moved = tmp_path / "moved.py"
    moved.write_text("import torch\ntorch._dynamo.reset()\n" + KERNELS.read_text())
    first = shutil.copy(KERNELS, tmp_path / "first.py")
    (dump,) = open_run(trace(tmp_path / "logs", "-", first, moved))
    replayed = dump.recording.graphs[-1]
    assert any(
        each.outcome == "hit" and each.compilation == replayed.compilation
        for each in dump.recording.cache_lookups
    )
    places = {
        (at.file, at.line) for node in replayed.stage("post_grad", "forward").nodes for at in node.stack
    }
    assert (str(moved), marked(moved, "sine")) in places and {file for file, _ in places} == {str(moved)}


@pytest.mark.models
def test_gpt2_generate(tmp_path):
    pytest.importorskip("transformers")
    (dump,) = open_run(trace(tmp_path / "logs", tmp_path / "dump", PROGRAMS / "generate.py"))
    live, log = load(tmp_path / "dump").recording, dump.recording
    assert_same_breaks(live, log)
    assert [r.compilation for r in log.recompiles] == [r.compilation for r in live.recompiles]
    assert nodes_of(log) == nodes_of(live)
