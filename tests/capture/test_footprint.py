"""What a capture leaves in the process and its caches: nothing."""

import contextlib
import gc
import os
import shutil
import signal
import warnings
import weakref

import psutil
import pytest

import dynascope
from dynascope.builder import frames
from dynascope.cli import main
from dynascope.recording import Writer, load

torch = pytest.importorskip("torch")
from dynascope.capture.exceptions import Exceptions  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch")


def test_no_descriptor_stays_open_and_the_folder_is_still_ours(tmp_path, run_script):
    gc.collect()
    before = psutil.Process().num_fds()
    for number in range(20):
        with dynascope.prepare_debug(tmp_path / str(number)):
            pass
    assert psutil.Process().num_fds() <= before
    run_script("import dynascope\nwith dynascope.prepare_debug('7'): pass")
    assert (tmp_path / "7/process_1/manifest.json").exists()


def test_backward_frees_each_saved_tensor_when_it_is_done_with_it(capture):
    saved, alive = [], []

    @torch.library.custom_op("dynascope_tests::count_saved", mutates_args=())
    def count_saved(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(reference() is not None for reference in saved))
        return x.clone()

    count_saved.register_fake(torch.empty_like)
    count_saved.register_autograd(lambda context, gradient: count_saved(gradient))

    def net(x, weights):
        x = count_saved(x)
        for weight in weights:
            x = (x @ weight).tanh()
        return x.sum()

    def pack(tensor):
        saved.append(weakref.ref(copy := tensor.clone()))
        return [copy]

    def last_count():
        inputs = torch.ones(2, 2, requires_grad=True), [torch.ones(2, 2) for _ in range(6)]
        with torch.autograd.graph.saved_tensors_hooks(pack, list.pop):
            torch.compile(net, backend="aot_eager")(*inputs).backward()
        return alive[-1]

    plain = last_count()
    with capture():
        assert last_count() == plain < 6


@pytest.mark.parametrize("where", [(Writer, "write"), (frames, "header"), (os, "replace")])
def test_an_exception_from_a_signal_handler_reaches_the_program(tmp_path, monkeypatch, where):
    def time_out(number, frame):
        raise TimeoutError("the job's own")

    def interrupted(*args, **kwargs):
        monkeypatch.setattr(*where, original)
        signal.raise_signal(signal.SIGUSR1)

    monkeypatch.delenv("DYNASCOPE_STRICT")
    original, before = getattr(*where), signal.signal(signal.SIGUSR1, time_out)
    with pytest.raises(Exception, match="the job's own"), dynascope.prepare_debug(tmp_path):
        monkeypatch.setattr(*where, interrupted)
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
    signal.signal(signal.SIGUSR1, before)
    assert load(tmp_path).recording.faults == []


def warns(x):
    x = x + 1
    warnings.warn("in the frame", stacklevel=1)
    return x * 2


@torch.compiler.disable
def blames_its_caller():
    warnings.warn("in a callee", stacklevel=2)


def warns_twice(x):
    warnings.warn("in the frame", stacklevel=1)
    blames_its_caller()
    x = x.sin()
    blames_its_caller()
    return x


@pytest.mark.parametrize("action", ["default", "always", "once", "module"])
def test_warnings_name_the_same_lines_as_often(capture, action):
    def compile_all():
        compiled = [torch.compile(f, backend="eager", dynamic=False) for f in (warns, warns_twice)]
        return [lambda size=size, f=f: f(torch.ones(size)) for size in (1, 2) for f in compiled]

    def shown(calls, action):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter(action)
            for call in calls:
                call()
        return [(str(w.message), w.filename, w.lineno) for w in seen if str(w.message).startswith("in ")]

    shown(calls := compile_all(), "ignore")
    plain = shown(calls * 2, action)
    with capture():
        shown(calls := compile_all(), "ignore")
    assert shown(calls * 2, action) == plain != []


PRECOMPILED = """
import sys, torch
from torch._dynamo.precompile_context import PrecompileContext
torch._dynamo.config.caching_precompile = True
@torch.compiler.disable
def caller():
    return sys._getframe(2).f_code.co_filename
def f(x):
    return x @ x, caller()
if sys.argv[1:]:
    import dynascope
    dynascope.prepare_debug(sys.argv[1]).__enter__()
print(torch.compile(f)(torch.ones(2, 2))[1])
PrecompileContext.save_to_dynamo_cache()
"""


@pytest.mark.skipif(
    not hasattr(torch._dynamo.config, "caching_precompile"), reason="this torch has no such cache"
)
def test_the_precompile_cache_gets_torchs_code_and_a_hit_is_said_to_be_unseen(run_script, tmp_path, capsys):
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    run_script(PRECOMPILED, "cold", env=environment)
    warm = run_script(PRECOMPILED, "warm", env=environment)
    assert warm.stdout.strip() == str(tmp_path / "script.py")
    assert "precompile cache" in warm.stderr and "nothing was compiled" not in warm.stderr
    assert main(["why", str(tmp_path / "warm"), "--max-breaks", "0"]) == 2
    assert "Compiled code ran unseen" in capsys.readouterr().out


def broken(x):
    torch._dynamo.graph_break()
    return x + 1


@pytest.mark.parametrize(
    "blindness", ["compiled earlier", "deleted between blocks", "deleted midway", "no call"]
)
def test_a_budget_is_not_kept_by_what_was_not_seen(tmp_path, capsys, blindness):
    folder, compiled = tmp_path / "dump", torch.compile(broken, backend="eager")
    if blindness == "compiled earlier":
        compiled(torch.ones(2))
    if blindness == "deleted between blocks":
        with dynascope.prepare_debug(folder):
            compiled(torch.ones(2))
        shutil.rmtree(folder)
    with dynascope.prepare_debug(folder):
        if blindness != "no call":
            compiled(torch.ones(2))
        if blindness == "deleted midway":
            shutil.rmtree(folder)
    assert main(["why", str(folder), "--max-breaks", "5"]) == 2
    assert "cannot show that the budget was kept" in capsys.readouterr().err


def breaks_in_a_loop(x):
    for _ in range(2):
        x = x + 1
        torch._dynamo.graph_break()
    return x


@pytest.mark.parametrize("blindness", ["in another dump", "given up earlier", "exception", ""])
def test_nor_by_a_clean_function_beside_it(tmp_path, blindness):
    compiled = torch.compile(breaks_in_a_loop if "given up" in blindness else broken, backend="eager")
    with dynascope.prepare_debug(tmp_path / "other") if "dump" in blindness else contextlib.nullcontext():
        if blindness in ("in another dump", "given up earlier"):
            compiled(torch.ones(2))
    torch.compile(lambda x: x, backend="eager")(torch.ones(2))  # With nothing to compile, it hides nothing.
    with contextlib.suppress(OSError), dynascope.prepare_debug(tmp_path / "dump"):
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
        if blindness == "exception":
            raise OSError
        if blindness:
            compiled(torch.ones(2))
    assert main(["why", str(tmp_path / "dump"), "--max-breaks", "0"]) == (2 if blindness else 0)


def test_an_unwinding_frame_of_the_programs_runs_no_code_of_ours(capture, monkeypatch):
    """A signal handler could run in it, and Python drops an exception while it frees a generator."""
    heard = []
    monkeypatch.setattr(Exceptions, "_unwound", lambda *arguments: heard.append(arguments))
    with capture(), contextlib.suppress(ZeroDivisionError):
        any(value for value in (1, 2))
        sum(1 / value for value in (0,))
    assert heard == []


def test_a_backends_result_is_asked_for_nothing_more(capture):
    class Compiled(list):
        def __call__(self, x):
            return [x]

        def __getattr__(self, name):
            self.append(name)
            raise AttributeError(name)

    plain, captured = Compiled(), Compiled()
    torch.compile(lambda x: x + 1, backend=lambda *_: plain)(torch.ones(2))
    with capture():
        torch.compile(lambda x: x + 1, backend=lambda *_: captured)(torch.ones(2))
    assert captured == plain


def test_timings_that_were_added_between_blocks_stay(tmp_path):
    with dynascope.prepare_debug(tmp_path):
        torch.compile(lambda x: x.sin().sum(), backend="aot_eager")(
            torch.ones(2, requires_grad=True)
        ).backward()
    assert main(["bench", str(tmp_path), "--repeats", "1", "--warmup", "1"]) == 0
    before = load(tmp_path).recording
    with dynascope.prepare_debug(tmp_path):
        torch.compile(lambda x: x.cos(), backend="eager")(torch.ones(2))
    after = load(tmp_path).recording
    assert after.benchmarks == before.benchmarks != []
    assert after.graphs[:1] == before.graphs
