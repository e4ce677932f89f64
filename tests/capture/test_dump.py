"""What a dump holds."""

import ast
import re
import runpy
import types

import dill
import pytest

import dynascope
from dynascope.explain import backend

torch = pytest.importorskip("torch")


def toy_example(a, b):
    x = a / (torch.abs(a) + 1)
    if b.sum() < 0:
        b = b * -1
    return x * b


FIRST = toy_example.__code__.co_firstlineno


@pytest.fixture(scope="module")
def toy(capture_into, tmp_path_factory):
    with capture_into(tmp_path_factory.mktemp("toy"), log_bytecode=True) as run:
        compiled = torch.compile(toy_example, backend=backend.aot_eager)
        calls = [(4, 1), (4, -1), (6, 1)]
        results = [compiled(torch.randn(n, requires_grad=True), sign * torch.ones(n)) for n, sign in calls]
        for result in reversed(results):  # Backward passes compile lazily, in another order.
            result.sum().backward()
    return run


def assert_every_file_compiles(run):
    paths = list(run.root.rglob("*.py"))
    assert paths
    for path in paths:
        compile(path.read_bytes(), path.name, "exec")


def test_every_file_compiles_and_is_listed(toy):
    assert_every_file_compiles(toy)
    on_disk = {path.relative_to(toy.root).as_posix() for path in toy.root.rglob("*") if path.is_file()}
    visible = {path for path in on_disk if not path.startswith(".")}
    assert visible == {file.path for file in toy.recording.files} | {"manifest.json"}
    assert toy.recording.complete
    assert toy.recording.torch_version == torch.__version__


def test_files_have_the_names_that_people_glob_for(toy):
    assert toy.names("full_code_*") == ["full_code_for_toy_example_0.py"]
    assert len(toy.names("__transformed_code_[01]_for_toy_example.py")) == 2
    assert len(toy.names("__transformed_code_[012]_for_torch_dynamo_resume_in_toy_example_at_*.py")) == 3
    for label in ("Captured_Graph", "Joint_graph", "Forward_graph", "Backward_graph"):
        expected = sorted(f"{graph.name}.{label}.0.py" for graph in toy.recording.graphs)
        assert toy.names(f"__compiled_fn_*.{label}.*.py") == expected
        assert len(expected) == 5


def test_no_text_holds_a_uuid_or_an_address(toy):
    for path in toy.root.glob("*.py"):
        assert not re.search(r"[0-9a-f]{8}_[0-9a-f]{4}_|0x[0-9a-f]{6}|\d{10}", path.read_text()), path.name


def test_each_backward_is_filed_under_its_own_graph(toy):
    for graph in toy.recording.graphs:
        has_abs = "torch.abs(l_a_)" in toy.text(f"{graph.name}.Captured_Graph.0.py")
        assert ("aten.sgn" in toy.text(f"{graph.name}.Backward_graph.0.py")) == has_abs


def test_nodes_know_their_shape_line_and_origin(toy):
    stage = toy.recording.graphs[0].stage("backward")
    (sgn,) = (node for node in stage.nodes if node.target == "aten.sgn.default")
    assert (sgn.values[0].shape, sgn.values[0].dtype) == (["4"], "float32")
    assert sgn.origins == ["abs_1"]
    assert toy.dump.source_line(sgn.stack[-1]) == "x = a / (torch.abs(a) + 1)"
    assert toy.text(stage.file).split("\n")[sgn.line - 1].startswith('    sgn: "f32[4]" = ')


def test_guards_name_their_object_and_the_line_that_caused_them(toy):
    static, dynamic = toy.recording.entries("toy_example_0")
    tensors = {guard.subject: guard.location.line for guard in static.guards if guard.kind == "TENSOR_MATCH"}
    assert tensors == {"L['a']": FIRST + 1, "L['b']": FIRST + 2}
    shapes = {guard.code: guard.location.line for guard in dynamic.guards if guard.kind == "SHAPE_ENV"}
    assert shapes["2 <= L['b'].size()[0]"] == FIRST + 2


def test_full_code_tells_the_whole_story(toy):
    text = toy.text("full_code_*")
    assert "def toy_example(a, b):\n    x = a / (torch.abs(a) + 1)" in text
    assert f"# test_dump.py:{FIRST + 2}: if b.sum() < 0:\n        and check_tensor(L['b']" in text
    assert (
        "if __guard_1_for_toy_example_0(L, G):\n        return __transformed_code_1_for_toy_example(" in text
    )
    assert all(f"def {name[:-3]}(" in text for name in toy.names("__transformed_code_*.py"))
    assert all(name in text for name in toy.names("*Forward_graph*"))


def test_transformed_code_links_to_its_graph_and_resume_functions(toy):
    entry = toy.recording.entries("toy_example_0")[0]
    assert {link.graph for link in entry.transformed.links} == {"", *entry.graphs}
    assert {link.resume for link in entry.transformed.links} == {"", *entry.resumes}
    assert [toy.recording.function(id).resume_of for id in entry.resumes] == ["toy_example_0"] * 2


def test_the_transformed_frame_is_short(toy):
    (function,) = ast.parse(toy.text("__transformed_code_0_for_toy_example.py")).body
    statements = [n for n in ast.walk(function) if isinstance(n, ast.stmt) and not isinstance(n, ast.Delete)]
    assert len(statements) - 1 <= 15
    resumes = [n for n in ast.walk(function) if isinstance(n, ast.Return)]
    assert len(resumes) == 2
    assert not any(isinstance(n, ast.Starred) for resume in resumes for n in ast.walk(resume))


@pytest.mark.parametrize("which", ["original", "transformed", "decompiled_and_compiled_back"])
def test_dill_opens_the_bytecode(toy, which):
    code = dill.loads((toy.root / f"__transformed_code_0_for_toy_example.py.{which}_bytecode").read_bytes())
    assert isinstance(code, types.CodeType)
    assert code.co_varnames[:2] == ("a", "b")
    assert any(name.startswith("__compiled_fn") for name in code.co_names) == (which != "original")


def test_modules_and_subgraphs(capture):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())

        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.layers(x),))

    with capture() as run, torch.no_grad():
        torch.compile(Net(), backend="eager")(torch.ones(2))
    stage = run.recording.graphs[0].stage("captured")
    modules = {node.target.rpartition(".")[2]: node.module for node in stage.nodes}
    assert (modules["linear"], modules["relu"], modules["sum"]) == ("layers.0", "layers.1", "")
    assert "def cond_true_0(" in run.text(stage.file)


def test_odd_names_closures_and_constants(capture, tmp_path):
    total = torch.zeros(1)

    def größe(x):
        nonlocal total
        total = total + x
        torch._dynamo.graph_break()
        total = total * 2
        return (lambda: x + total), x.device, x.shape

    script = tmp_path / "line one\n# coding: none.py"
    script.write_text("f = lambda x: x.sin()")
    scope = runpy.run_path(str(script))
    with capture(log_bytecode=True) as run:
        assert torch.compile(größe, backend="eager")(torch.ones(1))[0]() == 3
        torch.compile(scope["f"], backend="eager")(torch.ones(1))
    assert run.names("full_code_*") == ["full_code_for_größe_0.py", "full_code_for_lambda_0.py"]
    assert_every_file_compiles(run)
    for path in run.root.glob("*_bytecode"):
        assert isinstance(dill.loads(path.read_bytes()), types.CodeType)


def test_a_backend_that_edits_the_graph_gets_a_file_of_its_own(capture):
    def to_cosine(gm, inputs):
        (node,) = gm.graph.find_nodes(op="call_function", target=torch.sin)
        node.target = torch.cos
        gm.recompile()
        return gm

    with capture() as run:
        assert torch.compile(lambda x: torch.sin(x), backend=to_cosine)(torch.zeros(1)) == 1
    assert "= torch.sin(" in run.text("*Captured_Graph*")
    assert "= torch.cos(" in run.text("*Backend_graph*")
    assert [file.kind for file in run.recording.files if file.steppable and file.graph] == ["backend"]


def test_functions_of_one_name_keep_their_own_files(capture):
    with capture() as run:
        torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(1))
        torch.compile(lambda x: x.cos(), backend="eager")(torch.ones(1))
    assert "x.sin()" in run.text("full_code_for_lambda_0.py")
    assert "x.cos()" in run.text("full_code_for_lambda_1.py")


def test_a_graph_that_dynamo_throws_away_is_not_dumped(capture):
    def scale(x, factor):
        return torch.nn.functional.dropout(x, factor)

    with capture() as run:
        compiled = torch.compile(scale, backend="aot_eager")
        for factor in (0.25, 0.5):  # The second is first traced as a symbol, then again as a constant.
            compiled(torch.ones(2), factor)
    assert [len(compilation.graphs) for compilation in run.recording.compilations] == [1, 1]
    assert len(run.names("*Captured_Graph*")) == 2


@pytest.mark.parametrize("clean", [True, False])
def test_graphs_of_no_compiled_function(capture, clean):
    with capture(clean_wild_fx_code=clean) as run:
        torch.fx.symbolic_trace(lambda x: x.tanh())
    assert ["x.tanh()" in run.text(name) for name in run.names("fx_graph_code_*.py")] == [True] * (not clean)


def test_code_that_cannot_be_decompiled_says_so_and_runs_untouched(torch, tmp_path, monkeypatch):
    def refuse(original, code, *options):
        raise dynascope.DecompilationError(code.co_name, 0, "planted")

    monkeypatch.setattr("dynascope.capture.dynamo.transformed.render_frame", refuse)
    with pytest.warns(RuntimeWarning, match="planted"), dynascope.prepare_debug(tmp_path):
        assert torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1)) == 2
    text = (tmp_path / "__transformed_code_0_for_lambda.py").read_text()
    assert "could not be decompiled" in text
    assert "at offset 0: planted" in text
    assert "Breakpoints: none" in text
    compile(text, "fallback", "exec")


def test_install_logs_source_once_and_uninstall_stops_it(torch, caplog):
    def logged():
        torch.compiler.reset()
        caplog.clear()
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
        messages = [record.getMessage() for record in dict.fromkeys(caplog.records)]
        return [message for message in messages if message.startswith("possible source code:")]

    log = torch._dynamo.convert_frame.bytecode_log
    torch._logging.set_logs(bytecode=True)
    log.addHandler(caplog.handler)
    try:
        dynascope.install()
        dynascope.install()
        (message,) = logged()
        assert "__compiled_fn" in message
        dynascope.uninstall()
        dynascope.uninstall()
        assert logged() == []
    finally:
        dynascope.uninstall()
        log.removeHandler(caplog.handler)
        torch._logging.set_logs()
