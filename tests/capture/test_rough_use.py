"""`prepare_debug` in the hands of people who are busy with something else."""

import errno
import gc
import logging
import re
import shutil
import threading
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dynascope
from dynascope.recording import load

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch")


def sine(x):
    return x.sin()


def cosine(x):
    return x.cos()


def call(function, size=2, backend="eager"):
    x = torch.ones(size)
    assert torch.equal(torch.compile(function, backend=backend)(x), function(x))


def dumped(folder):
    dump = load(folder)
    assert (dump.problems, dump.recording.faults) == ([], [])
    return sorted(function.name for function in dump.recording.functions if function.full_code)


def test_an_exception_propagates_and_the_dump_is_written(tmp_path):
    with pytest.raises(KeyError), dynascope.prepare_debug(tmp_path):
        call(sine)
        raise KeyError
    assert dumped(tmp_path) == ["sine"]


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: dynascope.prepare_debug(str(folder), False, False),
        lambda folder: dynascope.prepare_debug(dump_src_dir=folder),
        lambda folder: dynascope.prepare_debug(sine, folder),
        lambda folder: dynascope.prepare_debug(sine, dump_src_dir=folder),
    ],
)
def test_each_way_to_call_it_with_manual_entry(tmp_path, capsys, make):
    folder = tmp_path / "new" / "100% d'été {0} %s"
    context = make(folder)
    context.__enter__()
    call(sine)
    context.__exit__(None, None, None)
    assert dumped(folder) == ["sine"]
    message = capsys.readouterr().err
    assert f"1 compiled function and 1 graph to {folder}" in message
    assert "Breakpoints work in transformed code: __transformed_code_0_for_sine.py" in message


@pytest.mark.parametrize("args", [(), (sine,), (3,), ("a", True, True, True)])
def test_wrong_arguments_are_refused(args):
    with pytest.raises(TypeError, match="dump_src_dir"):
        dynascope.prepare_debug(*args)


def test_changing_folder_inside_the_block(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with dynascope.prepare_debug("dump"):
        monkeypatch.chdir(tmp_path.parent)
        call(sine)
    assert dumped(tmp_path / "dump") == ["sine"]


def test_nested_blocks_both_record_and_the_inner_takes_the_breakpoints(tmp_path):
    outer, inner = tmp_path / "outer", tmp_path / "outer" / "inner"
    with dynascope.prepare_debug(outer):
        with dynascope.prepare_debug(inner), dynascope.prepare_debug(inner):
            call(sine, backend="aot_eager")
        call(cosine)
    assert (dumped(outer), dumped(inner)) == (["cosine", "sine"], ["sine"])
    name = "__transformed_code_0_for_sine.py"
    assert [any(f.steppable for f in load(d).recording.files if f.path == name) for d in (outer, inner)] == [
        False,
        True,
    ]
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(sine.__code__)
    assert entry.code.co_filename == str(inner / name)


def test_two_threads_in_one_block(tmp_path):
    with dynascope.prepare_debug(tmp_path), ThreadPoolExecutor(2) as pool:
        list(pool.map(call, [sine, cosine]))
    assert dumped(tmp_path) == ["cosine", "sine"]


def test_two_threads_with_a_block_each(tmp_path):
    before = torch._dynamo.convert_frame._compile
    first_is_in, both_compiled, first_is_out = threading.Event(), threading.Barrier(2), threading.Event()

    def first():
        with dynascope.prepare_debug(tmp_path / "a"):
            first_is_in.set()
            call(sine)
            both_compiled.wait(60)
        first_is_out.set()

    def second():
        first_is_in.wait(60)
        with dynascope.prepare_debug(tmp_path / "b"):
            call(cosine)
            both_compiled.wait(60)
            first_is_out.wait(60)
            call(cosine, size=3)

    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(first), pool.submit(second)]:
            future.result()
    assert (dumped(tmp_path / "a"), dumped(tmp_path / "b")) == (["sine"], ["cosine"])
    assert len(load(tmp_path / "b").recording.entries("cosine_0")) == 2
    assert torch._dynamo.convert_frame._compile is before


def test_the_users_files_are_untouched(tmp_path):
    names = ["train.py", "manifest.json", "full_code_for_sine_0.py", "__transformed_code_0_for_sine.py"]
    for name in [*names, "index.html", "fx_graph_code_0.py"]:
        (tmp_path / name).write_text("mine")
    theirs = list(tmp_path.iterdir())
    with dynascope.prepare_debug(tmp_path):
        call(sine)
    assert dumped(tmp_path) == ["sine"]
    assert {path.read_text() for path in theirs} == {"mine"}


def test_an_earlier_runs_files_are_replaced(tmp_path):
    with dynascope.prepare_debug(tmp_path / "first"):
        call(sine)
    folder = tmp_path / "again"
    shutil.copytree(tmp_path / "first", folder)  # The copy is locked by no one, as after a run has ended.
    shutil.copytree(tmp_path / "first", folder / "rank_3", ignore=shutil.ignore_patterns("*-locks"))
    (folder / "notes.txt").write_text("mine")
    with dynascope.prepare_debug(folder):
        call(cosine)
    assert dumped(folder) == ["cosine"]
    assert [path.name for path in folder.glob("*_sine*")] == []
    assert not (folder / "rank_3").exists()
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_later_block_adds_to_the_dump_even_after_a_reset(tmp_path):
    for function in (sine, cosine, sine):
        torch.compiler.reset()
        with dynascope.prepare_debug(tmp_path):
            call(function)
    assert dumped(tmp_path) == ["cosine", "sine"]
    assert [c.id for c in load(tmp_path).recording.compilations] == ["0/0", "0/0#2", "0/0#3"]


def test_a_folder_deleted_between_blocks_starts_afresh(tmp_path):
    for function in (sine, cosine):
        torch.compiler.reset()
        shutil.rmtree(tmp_path)
        with dynascope.prepare_debug(tmp_path):
            call(function)
    assert dumped(tmp_path) == ["cosine"]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)

    def forward(self, x):
        return self.linear(x).relu()


def test_a_module_freed_before_exit(tmp_path):
    with dynascope.prepare_debug(tmp_path):
        net = Net()
        torch.compile(net, backend="eager")(torch.ones(2))
        freed = weakref.ref(net)
        del net
        gc.collect()
        assert freed() is None
    assert "['weight']" in (tmp_path / "guards/forward_0.0.txt").read_text()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_nothing_is_kept_alive_or_left_behind(tmp_path, backend):
    def hooks():
        frames, trace = torch._dynamo.convert_frame, logging.getLogger("torch.__trace")
        ours = [handler for handler in trace.handlers if "dynascope" in type(handler).__module__]
        return frames._compile, dict(frames._bytecode_hooks), torch.fx.GraphModule.print_readable, ours

    before, net, x = hooks(), Net(), torch.ones(2)
    with dynascope.prepare_debug(tmp_path):
        torch.compile(net, backend=backend)(x).sum().backward()
    assert hooks() == before
    short_name = load(tmp_path).recording.graphs[0].name
    assert short_name in globals()
    references = [weakref.ref(each) for each in (net, net.linear.weight, x)]
    del net, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    torch.compiler.reset()
    gc.collect()
    assert any(name.startswith(f"{short_name}_") for name in globals()) == (short_name in globals())


def test_a_function_compiled_before_the_block(tmp_path, capsys):
    call(sine)
    with dynascope.prepare_debug(tmp_path):
        call(sine)
    assert "check_tensor(L['x']" in (tmp_path / "full_code_for_sine_0.py").read_text()
    dump = load(tmp_path)
    assert "l_x_.sin()" in dump.read_text(dump.recording.graphs[0].stage("captured").file)
    assert not any(file.steppable for file in dump.recording.files)
    assert "torch.compiler.reset()" in capsys.readouterr().err


def test_what_another_dump_holds_appears_only_when_it_matters(tmp_path):
    for folder, function, size in [("a", sine, 2), ("b", cosine, 2), ("c", sine, 3), ("d", cosine, 2)]:
        with dynascope.prepare_debug(tmp_path / folder):
            call(function, size)
    assert dumped(tmp_path / "b") == ["cosine"]
    assert [c.id for c in load(tmp_path / "c").recording.entries("sine_0")] == ["0/0", "0/1"]
    assert "cosine" in dumped(tmp_path / "d")


def test_nothing_compiled(tmp_path, capsys):
    with dynascope.prepare_debug(tmp_path):
        torch.compile(sine)
    assert dumped(tmp_path) == []
    assert "nothing was compiled" in capsys.readouterr().err


@pytest.mark.parametrize("strict", [False, True])
def test_export(tmp_path, strict):
    net, x = Net(), torch.ones(2)
    plain = torch.export.export(net, (x,), strict=strict).run_decompositions()
    with dynascope.prepare_debug(tmp_path, clean_wild_fx_code=False):
        observed = torch.export.export(net, (x,), strict=strict).run_decompositions()
    assert str(observed.graph) == str(plain.graph)
    assert torch.equal(observed.module()(x), net(x))
    assert load(tmp_path).recording.faults == []
    assert any("relu" in path.read_text() for path in tmp_path.glob("fx_graph_code_*.py"))


def test_a_bare_compile_fx(tmp_path):
    from torch._inductor.compile_fx import compile_fx

    x = torch.ones(2, 2)
    with dynascope.prepare_debug(tmp_path):
        (result,) = compile_fx(torch.fx.symbolic_trace(lambda x: (x @ x,)), [x])(x)
    assert torch.equal(result, x @ x)
    assert load(tmp_path).recording.faults == []


def test_an_unwritable_folder_fails_on_entry(tmp_path):
    (tmp_path / "file").touch()
    before = torch._dynamo.convert_frame._compile
    with (
        pytest.raises(OSError, match="cannot write its dump"),
        dynascope.prepare_debug(tmp_path / "file" / "d"),
    ):
        pytest.fail("the block ran")
    assert torch._dynamo.convert_frame._compile is before


@pytest.mark.parametrize("warning_action", ["always", "error"])
def test_a_full_disk_costs_the_dump_and_not_the_job(tmp_path, monkeypatch, capsys, warning_action):
    def no_space(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("DYNASCOPE_STRICT", "0")
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings(warning_action, "dynascope")
        with dynascope.prepare_debug(tmp_path):
            call(sine)
            monkeypatch.setattr(Path, "write_bytes", no_space)
            call(cosine, backend="aot_eager")
    output = capsys.readouterr().err
    assert (output + "".join(str(warning.message) for warning in caught)).count("dynascope failed at") == 1
    assert "The dump is incomplete" in output
    assert dumped(tmp_path) == ["sine"]


def test_a_backends_error_is_the_users_to_see(tmp_path, capsys):
    def broken(gm, inputs):
        raise ValueError("planted")

    with pytest.raises(Exception, match="planted"), dynascope.prepare_debug(tmp_path):
        call(sine, backend=broken)
    dump = load(tmp_path)
    assert "l_x_.sin()" in dump.read_text(dump.recording.graphs[0].stage("captured").file)
    assert dump.recording.in_progress == []
    assert "The compiler raised an error. See: dynascope why " in capsys.readouterr().err


def branching(x):
    y = x + 1
    return y if x.sum() > 0 else -y


def test_a_captured_function_reads_as_if_it_had_not_been(tmp_path):
    def shown():
        (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(branching.__code__)
        texts = dynascope.decompile(entry.code), str(dynascope.explore(branching))
        return [re.sub(r"(__compiled_fn|__resume_at)\w+", "", text) for text in texts]

    call(branching)
    plain = shown()
    torch.compiler.reset()
    with dynascope.prepare_debug(tmp_path):
        call(branching)
    assert shown() == plain


def test_a_missed_condition_on_a_shape_is_put_in_words(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.breakpointhook", lambda: None)
    compiled = torch.compile(sine, backend="eager", dynamic=True)
    with dynascope.prepare_debug(tmp_path):
        compiled(torch.ones(4))
    with dynascope.debug():
        compiled(torch.ones(1))
    assert "2 <= x.shape[0] no longer holds: x.shape[0] = 1" in capsys.readouterr().err


@pytest.mark.parametrize(("backend", "label"), [("eager", "Captured_Graph"), ("aot_eager", "Forward_graph")])
def test_a_traceback_shows_the_dumped_lines(tmp_path, backend, label):
    compiled = torch.compile(lambda x, index: x[index], backend=backend)
    with dynascope.prepare_debug(tmp_path):
        compiled(torch.ones(2), torch.tensor([0]))
    with pytest.raises(IndexError) as raised:
        compiled(torch.ones(2), torch.tensor([5]))
    frames = [f for f in traceback.extract_tb(raised.tb) if Path(f.filename).parent == tmp_path]
    assert [("__transformed_code" in f.filename, label in f.filename) for f in frames] == [(1, 0), (0, 1)]
    assert "__compiled_fn_" in frames[0].line
    assert frames[1].line.startswith(('getitem: "f32[1]" = ', 'index: "f32[1]" = '))
