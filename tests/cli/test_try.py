"""`dynascope try` on small programs. Each run of one imports torch, so a program serves several tests."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

pytest.importorskip("torch")

TRY = ("-m", "dynascope", "try")
SCALARS = "torch._dynamo.config.capture_scalar_outputs = True"
PRINT = "torch._dynamo.config.reorderable_logging_functions.add(print)"

# Unseeded, as many programs are.
TRAINING = """
    import sys
    import torch

    assert sys.argv[1:] == ["--json", "two words"]
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))

    @torch.compile(backend="eager")
    def loss(x):
        y = model(x)
        y = y / y.detach().abs().max().item()
        if y.sum() > -1e9:
            y = y.relu()
        return y.sum()

    for rows in (3, 4, 5, 6):
        loss(torch.randn(rows, 8)).backward()
        print("the program's own output")
"""


def test_the_lines_to_paste_do_what_was_measured(python, tmp_path):
    result = python(*TRY, "train.py", "--json", "two words", files={"train.py": TRAINING})
    assert result.returncode == 0, result.stderr
    assert "several times" in result.stderr.splitlines()[0]
    assert "own output" not in result.stdout + result.stderr
    assert os.listdir(tmp_path) == ["train.py"]

    _, _, end = result.stdout.partition("first `import torch`:\n\n")
    lines, measured, left = end.split("\n\n")
    assert SCALARS in lines.splitlines()
    assert "breaks 2 -> 1, recompiles 3 -> 0" in measured
    assert "not measured" not in measured
    assert "results agree through call 4; gradients agree through call 4" in measured
    assert "train.py:11" in left
    assert "\n  train.py:10" not in left

    source = (tmp_path / "train.py").read_text().replace("import torch\n", f"import torch\n{lines}\n")
    pasted = python("-m", "dynascope", "run", "new.py", "--json", "two words", files={"new.py": source})
    assert "1 graph break, 0 recompiles" in pasted.stderr


def answer(python, source, *options, status=0):
    result = python(*TRY, "--json", *options, "program.py", files={"program.py": source})
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def verdicts(found):
    return {tuple(trial["lines"]): trial["verdict"] for trial in found["trials"]}


def test_a_crash_or_a_wrong_gradient_is_no_fix(python):
    found = answer(
        python,
        """
        import os
        import torch

        config = torch._dynamo.config
        if config.reorderable_logging_functions:
            os.kill(os.getpid(), 9)
        w = torch.ones(4, requires_grad=True)
        w.register_hook(lambda grad: grad * 1.01 if config.capture_scalar_outputs else grad)

        @torch.compile(backend="eager")
        def f(x):
            print("called")
            return (w * x * x.sum().item()).sum()

        f(torch.rand(4)).backward()
        """,
    )
    assert verdicts(found) == {(SCALARS,): "changes_results", (PRINT,): "failed"}
    crash, wrong = sorted(found["trials"], key=lambda trial: trial["verdict"], reverse=True)
    assert "signal 9" in crash["reason"]
    assert (wrong["results"]["verdict"], wrong["gradients"]["verdict"]) == ("agree", "differ")
    assert found["lines"] == []
    assert found["after"]["breaks"] == found["before"]["breaks"] == 2


def test_an_endless_program_that_is_not_repeatable(python, tmp_path):
    found = answer(
        python,
        """
        import os
        import torch

        f = torch.compile(lambda x: x * x.sum().item(), backend="eager")
        try:
            while True:
                f(torch.tensor(list(os.urandom(16))))
        finally:
            open("checkpoint", "w").close()
        """,
        "--calls",
        "3",
    )
    assert (found["lines"], found["cut_short"], found["after"]["calls"]) == ([SCALARS], True, 3)
    assert (found["results"]["verdict"], found["gradients"]["verdict"]) == ("not_repeatable", "not_compared")
    assert not (tmp_path / "checkpoint").exists()


def test_one_fix_uncovers_the_next_problem_in_a_program_that_fails(python):
    found = answer(
        python,
        """
        import torch

        @torch.compile(backend="eager", fullgraph=True)
        def f(x):
            print("called")
            warnings.warn("old")
            return x + 1

        import warnings
        f(torch.rand(4))
        """,
    )
    assert found["before"]["failure"]
    assert [trial["verdict"] for trial in found["trials"]] == ["failed", "kept"]
    assert found["lines"] == ["import warnings", PRINT, PRINT.replace("print", "warnings.warn")]
    assert (found["compared_with"], found["results"]["verdict"]) == ("eager", "agree")


HANGS = """
    import os, subprocess, sys, time

    worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open("new", "w") as file:
        file.write(f"{os.getpid()} {worker.pid}")
    os.rename("new", "pids")
    time.sleep(600)
"""


def have_ended(path):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return eventually(lambda: not any(is_alive(int(pid)) for pid in path.read_text().split()))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_a_timeout_ends_all_that_the_program_started(python, tmp_path):
    assert "did not end in 8 s" in answer(python, HANGS, "--timeout", "8", status=2)["error"]
    assert have_ended(tmp_path / "pids")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_ending_the_command_ends_the_trial(python, tmp_path, number):
    python("-c", "", files={"hangs.py": HANGS})
    (tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [sys.executable, *TRY, "hangs.py"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as command:
        started = eventually((tmp_path / "pids").exists)
        command.send_signal(number)
    assert started
    assert have_ended(tmp_path / "pids")
    assert os.listdir(tmp_path / "tmp") == []


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("", "compiled nothing"),
        ("print('usage: a'); raise SystemExit(3)", "usage: a"),
        ("1 / 0", "ZeroDivision"),
    ],
)
def test_a_program_that_never_compiles(python, source, said):
    result = python(*TRY, "a.py", files={"a.py": source})
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr
