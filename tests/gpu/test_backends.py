"""A piecewise backend shaped like vLLM's, and the way in which vLLM uses depyf."""

import copy
import json
import re

import pytest

from dynascope.cli import main
from dynascope.recording import load_all

torch = pytest.importorskip("torch")
from torch._dynamo.utils import lazy_format_graph_code  # noqa: E402  # By name and early, as vLLM does.
from torch.fx.passes.split_module import split_module  # noqa: E402


@torch.library.custom_op("piecewise::attend", mutates_args=())
def attend(x: torch.Tensor) -> torch.Tensor:
    return x.softmax(-1)


attend.register_fake(torch.empty_like)


def layer(x):
    query = x.sin() * 3
    attended = attend(query)
    return attended.relu() + 1


def piecewise(error):
    from torch._dynamo.aot_compile_types import SerializableCallable

    class Pieces(SerializableCallable):
        serialize_compile_artifacts = deserialize_compile_artifacts = None

        def __init__(self, run):
            self.run = run

        def __call__(self, *args):
            return [value + error for value in self.run(*args)]

    def backend(gm, inputs):
        nodes = list(gm.graph.nodes)
        cut = next(at for at, node in enumerate(nodes) if "attend" in str(node.target))
        split = split_module(gm, None, lambda node: (nodes.index(node) >= cut) + (nodes.index(node) > cut))
        lazy_format_graph_code("after split", split)
        for name in ("submod_0", "submod_2"):
            piece = getattr(split, name)
            examples = [node.meta["example_value"] for node in piece.graph.find_nodes(op="placeholder")]
            vars(split)[name] = torch._inductor.compile(copy.deepcopy(piece), examples)
        return Pieces(split)

    return backend


def compiled(function, x, ahead_of_time, **options):
    if not ahead_of_time:
        return torch.compile(function, fullgraph=True, **options)
    with torch._dynamo.config.patch(enable_aot_compile=True):
        return torch.compile(function, fullgraph=True, **options).aot_compile(((x,), {}))


@pytest.fixture
def x(device):
    if not hasattr(torch._dynamo.config, "enable_aot_compile") or torch.__version__ < "2.10":
        pytest.skip("this torch has no aot_compile")
    return torch.linspace(-1, 1, 8, device=device)


@pytest.mark.parametrize("ahead_of_time", [False, True])
@pytest.mark.parametrize("error", [0, 1])
def test_pieces_are_filed_under_their_graph(capture, x, ahead_of_time, error):
    with capture(numerics=True) as run:
        result = compiled(layer, x, ahead_of_time, backend=piecewise(error))(x)
    torch.testing.assert_close(result, layer(x) + error)
    (compilation,), (graph,) = run.recording.compilations, run.recording.graphs
    assert (compilation.graphs, run.recording.unseen) == ([graph.name], [])
    assert compilation.transformed.verdict == "proven"
    assert any("L['x']" in guard.code for guard in compilation.guards)
    assert graph.stage("published").title == "after split"
    assert "submod_2" in run.text("*.after_split.0.py")
    lines = [[run.dump.source_line(at) for at in kernel.locations] for kernel in graph.kernels]
    assert lines == [["query = x.sin() * 3"], ["return attended.relu() + 1"]]
    assert run.recording.checks[0].compared == 1
    assert len(run.recording.findings) == error


@pytest.mark.parametrize("ahead_of_time", [False, True])
def test_vllms_block_inside_that_of_run(capture, x, ahead_of_time):
    with capture(numerics=True) as outer, capture() as inner:
        compiled(layer, x, ahead_of_time, backend=piecewise(0))(x)
    for run in (outer, inner):
        (graph,) = run.recording.graphs
        assert [len(kernel.locations) for kernel in graph.kernels] == [1, 1]
        assert any(file.steppable for file in run.recording.files) == (run is inner)
    assert outer.recording.checks[0].compared == 1


def test_what_aot_compile_saves_holds_nothing_of_ours(capture, x, tmp_path):
    with capture(numerics=True, profile=True) as run:
        function = compiled(layer, x, True)
        function(x)
        function.save_compiled_function(str(tmp_path / "saved"))
    assert function.fn.__code__.co_filename == str(run.root / run.recording.compilations[0].transformed.file)
    assert run.recording.graphs[0].backend == "inductor"
    assert not re.search(
        rb"dynascope\.(capture|numerics|torch_int|_core)|__transformed_code_\d",
        (tmp_path / "saved").read_bytes(),
    )
    with capture() as later, open(tmp_path / "saved", "rb") as saved:
        loaded = torch.compiler.load_compiled_function(saved)
        torch.testing.assert_close(loaded(x), layer(x))
    assert later.recording.unseen == ["a function ran that aot_compile had compiled earlier"]


def test_aot_compile_on_aot_eager_is_checked_and_timed(capture, x):
    with capture(numerics=True) as run:
        torch.testing.assert_close(compiled(layer, x, True, backend="aot_eager")(x), layer(x))
    assert run.recording.checks[0].compared == 1
    assert set(run.recording.compilations[0].seconds) == {"dynamo", "aot_autograd"}


def test_code_that_an_earlier_hook_keeps_takes_breakpoints(capture):
    kept = []
    with (
        torch._dynamo.convert_frame.register_bytecode_hook(lambda _, new: kept.append(new)),
        capture() as run,
    ):
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    assert [code.co_filename for code in kept] == [
        str(run.root / name) for name in run.names("__transformed*")
    ]


def test_code_that_an_earlier_hook_replaces_is_shown_as_it_runs(capture):
    def hook(_, new):
        return new.replace(co_consts=tuple("new" if each == "old" else each for each in new.co_consts))

    with torch._dynamo.convert_frame.register_bytecode_hook(hook), capture() as run:
        assert torch.compile(lambda x: (x + 1, "old"), backend="eager")(torch.ones(1))[1] == "new"
    assert '"new"' in run.text("__transformed*")


def test_vllms_imports_blocks_and_folders(run_script, tmp_path, capsys):
    script = """
        import inspect, os, torch, dynascope
        dynascope.alias_depyf()
        import depyf.explain.enable_debugging as debugging, depyf.explain.utils as utils, depyf

        utils.get_current_compiled_fn_name = None
        assert inspect.getfullargspec(debugging.patched_load_by_key_path).varkw
        folder = f"dump/rank_{os.environ['RANK']}_dp_0"
        with depyf.prepare_debug(folder):
            pass
        with depyf.prepare_debug(folder):
            torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
    """
    for rank in "01":
        run_script(script, env={"RANK": rank, "WORLD_SIZE": "2"})
    folder = tmp_path / "dump"
    assert [dump.root.name for dump in load_all(folder)] == ["rank_0_dp_0", "rank_1_dp_0"]
    assert main(["why", str(folder), "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["ranks"], answer["notes"]) == (["rank_0_dp_0", "rank_1_dp_0"], [])
    assert main(["diff", str(folder), str(folder)]) == main(["report", str(folder)]) == 0
