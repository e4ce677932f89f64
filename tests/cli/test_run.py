"""`dynascope run` on programs that compile."""

import json
import re
import signal
import sys

import pytest
from debuggers import Debugpy

from dynascope.recording import load

pytestmark = pytest.mark.usefixtures("torch")

RUN = ("-m", "dynascope", "run")
TRAINING = """
    import torch

    @torch.compile
    def product(x, w):
        return x @ w

    w = torch.ones(3, 3, requires_grad=True)
    product(torch.ones(2, 3), w).backward(torch.full((2, 3), 5.0))
    print("gradient", w.grad[0, 0].item())
"""


def test_an_old_program_is_captured_and_keeps_its_streams_and_traceback(python, tmp_path):
    script = """
        import multiprocessing, os, sys, threading
        import depyf

        def child():
            print("child", depyf.__name__, flush=True)

        if __name__ == "__main__":
            assert "torch" not in sys.modules
            os.environ["TORCH_LOGS"] = "graph_code"  # torch reads this when it is imported.
            import torch._inductor.compile_fx

            def early(x):
                return x + 1

            def late(x):
                return x - 1

            def after_the_main_thread():
                threading.main_thread().join()
                print(torch.compile(late, backend="eager")(torch.ones(1)))

            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start()
            process.join()
            os.chdir("..")
            print(torch.compile(early, backend="eager")(torch.ones(1)))
            threading.Thread(target=after_the_main_thread).start()
            raise ValueError("the job's own error")
    """
    result = python(*RUN, "job.py", files={"job.py": script})
    assert result.stdout == "child dynascope\ntensor([2.])\ntensor([0.])\n", result.stderr
    assert result.returncode == 1
    assert "TRACED GRAPH" in result.stderr
    traceback = result.stderr.partition("Traceback")[2].partition("ValueError: the job's own error")[0]
    assert re.findall(r'File "(.*)"', traceback) == [str(tmp_path / "job.py")]
    recording = load(tmp_path / "dynascope_dump").recording
    assert recording.complete
    assert [function.name for function in recording.functions] == ["early", "late"]
    assert "0 graph breaks" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupted_program_that_compiled_nothing(python, tmp_path):
    script = "import dynascope.capture.fx.graphs  # Is what first imports torch.\nraise KeyboardInterrupt"
    result = python(*RUN, "-o", "out", "-m", "job", files={"job.py": script})
    assert result.returncode == -signal.SIGINT
    assert result.stderr.count("Traceback") == 1
    assert "nothing was compiled" in result.stderr
    assert load(tmp_path / "out").recording.functions == []


def test_an_unusable_folder_stops_it_before_the_program_starts(python):
    result = python(*RUN, "-o", "job.py", "job.py", files={"job.py": "print('ran')"})
    assert (result.returncode, result.stdout) == (2, "")
    assert "it is not a folder" in result.stderr


def test_break_at_stops_in_torchs_own_frames(python):
    stages = [f"--break-at={stage}" for stage in ("scheduler", "dynamo", "lowering", "aot")]
    questions = ["code.co_name", "len(args)", "self.is_backward", "len(self.nodes)", "self.is_backward", "1"]
    commands = "".join(f"p 'answer', {question}\ncontinue\n" for question in questions)
    result = python(*RUN, *stages, "job.py", files={"job.py": TRAINING}, input=commands)
    assert re.findall(r"> \S*[/\\](\w+)\.py\(\d+\)(\w+)\(\)", result.stdout) == [
        ("convert_frame", "_compile"),
        ("aot_autograd", "aot_module_simplified"),
        *[("graph", "run"), ("scheduler", "codegen")] * 2,
    ], result.stdout + result.stderr
    assert re.findall(r"\('answer', (.*)\)", result.stdout) == ["'product'", "2", "False", "1", "True", "1"]
    assert "gradient 10.0" in result.stdout


def test_debug_pauses_in_time_for_breakpoints_in_each_new_file(python, tmp_path):
    def queue(n):
        """The line is known only once the file exists, so pdb is made to work out its own next command."""
        path = str(tmp_path / f"dynascope_dump/__compiled_fn_1.kernel_{n}.py")
        line = f"open({path!r}).read().partition(' extern_kernels.mm(')[0].count(chr(10)) + 1"
        pdb = "__import__('sys')._getframe(1).f_locals['self']"
        return f"!{pdb}.cmdqueue.append('break %s:%d' % ({path!r}, {line}))\n"

    commands = f"{queue(0)}continue\np 'in', primals_1.shape\ncontinue\n"
    commands += f"{queue(1)}continue\np 'in', tangents_1.sum()\ncontinue\n"
    result = python(*RUN, "--debug", "job.py", files={"job.py": TRAINING}, input=commands)
    assert re.findall(r"\('in', (.*)\)", result.stdout) == ["torch.Size([2, 3])", "tensor(30.)"], (
        result.stdout
    )
    assert "gradient 10.0" in result.stdout
    assert result.stderr.count("about to run new code") == 2


def test_debugpy_runs_the_configuration_that_vscode_wrote(python, tmp_path):
    python("-m", "dynascope", "vscode", "job.py", files={"job.py": TRAINING})
    (written,) = json.loads((tmp_path / ".vscode/launch.json").read_text())["configurations"]
    configuration = {key: written[key] for key in ("module", "args", "justMyCode")}
    with Debugpy(tmp_path / "job.py", configuration) as debugger:
        debugger.wait_for_pause()
        debugger.resume()  # To the pause before the backward pass.
        path = tmp_path / "dynascope_dump/__compiled_fn_1.kernel_1.py"
        line = path.read_text().partition(" extern_kernels.mm(")[0].count("\n") + 1
        debugger.break_at(path, line)
        assert debugger.resume() == (path, line)
        assert debugger.evaluate("tangents_1.sum()") == "tensor(30.)"
        assert debugger.finish() == 0


def test_under_torchrun_each_rank_has_its_own_dump_in_ddps_parts(python, tmp_path):
    script = """
        import torch

        class Model(torch.nn.Sequential):
            def forward(self, x):
                return self[2](self[1](self[0](x)))

        torch.distributed.init_process_group("gloo")
        layers = [torch.nn.Linear(600, 600, bias=False) for _ in range(3)]
        model = torch.nn.parallel.DistributedDataParallel(Model(*layers), bucket_cap_mb=1)
        torch.compile(model)(torch.ones(2, 600)).sum().backward()
        torch.distributed.destroy_process_group()
    """
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    result = python(*torchrun, *RUN, "-o", "out", "job.py", files={"job.py": script})
    assert result.returncode == 0, result.stderr
    for rank in range(2):
        dump = load(tmp_path / f"out/rank_{rank}")
        (graph,) = dump.recording.graphs
        forward = [kernel for kernel in graph.kernels if kernel.direction == "forward"]
        assert [kernel.name.removeprefix("extern_kernels.") for kernel in forward] == ["mm", "mm#2", "mm#3"]
        assert [kernel.captured_nodes for kernel in forward] == [["linear"], ["linear_1"], ["linear_2"]]
        assert graph.kernels[len(forward)].captured_nodes == ["linear_2"]
        assert len({kernel.wrapper for kernel in forward}) > 1
        assert len(graph.kernels) - len(forward) == 5
        for kernel in graph.kernels:
            assert f"_{kernel.direction}']" in dump.read_text(kernel.wrapper)
            assert f"    {kernel.nodes[0]}: " in dump.read_text(kernel.stage)
