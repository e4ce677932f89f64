"""What each pass changed is recorded, and `why` and `diff` name the pass."""

import pytest

from dynascope.cli import main

torch = pytest.importorskip("torch")
aten = torch.ops.aten


def layer(x):
    ones = torch.ones(x.shape)
    steps = ones.cumsum(0)
    active = (x + steps).relu()
    return active.view(2, 2) + 1


def tidy(graph):
    graph.eliminate_dead_code()


class Cheaper:
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=aten.relu.default):
            node.target = aten.abs.default


@pytest.fixture(scope="module")
def runs(capture_into, tmp_path_factory):
    made = []
    for options in ({}, {"post_grad_custom_post_pass": Cheaper()}):
        with capture_into(tmp_path_factory.mktemp("passes"), passes=True) as run:
            torch.compile(layer, options={"post_grad_custom_pre_pass": tidy, **options})(torch.ones(4))
        made.append(run)
    return made


def test_only_the_passes_that_changed_the_graph_are_kept(runs):
    (graph,) = runs[1].recording.graphs
    passes = {found.name: found for found in graph.passes}
    assert "tidy" not in passes
    assert graph.passes_run > 10 > len(graph.passes)
    own = passes["Cheaper"]
    assert (own.phase, own.slot, own.location.function) == (
        "post_grad",
        "post_grad_custom_post_pass",
        "__call__",
    )
    (line,) = [line for line in own.lines if line.change not in ("", "gap")]
    assert ("aten.relu.default" in line.old, "aten.abs.default" in line.new) == (True, True)
    assert runs[1].dump.source_line(line.old_stack[-1]) == "active = (x + steps).relu()"
    assert any("pointless_cumsum_replacement" in found.patterns for found in graph.passes)
    between = [line for found in graph.passes if not found.name for line in found.lines]
    assert any("aten.view" in line.old and "aten.reshape" in line.new for line in between)


def test_why_names_the_passes_that_rewrote_a_line(runs, capsys):
    first = layer.__code__.co_firstlineno
    assert main(["why", str(runs[1].root), f"test_passes.py:{first + 3}"]) == 0
    assert "rewritten by your post-grad pass Cheaper" in capsys.readouterr().out
    main(["why", str(runs[1].root), f"test_passes.py:{first + 2}"])
    text = capsys.readouterr().out
    assert "pointless_cumsum_replacement" in text
    assert "Cheaper" not in text


def test_diff_names_the_first_pass_at_which_runs_part(runs, capsys):
    assert main(["diff", *(str(run.root) for run in runs)]) == 1
    assert (
        "your post-grad pass Cheaper (post_grad_custom_post_pass) changes the graph only in B"
        in capsys.readouterr().out
    )


def test_nothing_is_recorded_unless_asked(capture):
    with capture() as run:
        torch.compile(layer)(torch.ones(4))
    assert [(graph.passes, graph.passes_run) for graph in run.recording.graphs] == [([], 0)]
