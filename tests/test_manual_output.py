"""What the manual quotes of dumps, commands and pdb is what they give, on the release that it names."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from diagnosing.support import command
from manual import ROOT, blocks, quotes, read

torch = pytest.importorskip("torch")
RELEASE, PYTHON = re.search(r"torch ([\d.]+\d) on Python (\d+\.\d+)", read("docs/tour.md")).groups()
pytestmark = pytest.mark.skipif(
    not (torch.__version__.startswith(f"{RELEASE}.") and sys.version.startswith(f"{PYTHON}.")),
    reason=f"the manual quotes torch {RELEASE} on Python {PYTHON}",
)


@pytest.fixture
def python(tmp_path):
    """Runs in a new process, since Dynamo numbers its graphs from the start of one, with scalar kernels."""
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    env = {**os.environ, "ATEN_CPU_CAPABILITY": "default", "PYTHONBREAKPOINT": "pdb.set_trace"}

    def run(*words, typed=""):
        streams = {"input": typed, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        result = subprocess.run([sys.executable, *words], cwd=tmp_path, env=env, timeout=600, **streams)
        assert result.returncode == 0, result.stdout
        return result.stdout

    return run


def shown_after(page, typed):
    (block,) = (
        text for language in ("", "console") for text in blocks(page, language) if f"$ {typed}\n" in text
    )
    return block.partition(f"$ {typed}\n")[2]


def test_the_tour(python, tmp_path):
    python("demo.py")
    dump = tmp_path / "demo_dump"
    excerpts = re.findall(r"^`([^`]+)`:\n\n```\w+\n(.*?)^```", read("docs/tour.md"), re.DOTALL | re.MULTILINE)
    assert len(excerpts) == 10
    for name, excerpt in excerpts:
        text = command("why", dump).out if name.startswith("dynascope") else (dump / name).read_text("utf-8")
        assert quotes(excerpt, re.sub(r"(?m)^ +", "", text) if name.endswith(".cpp") else text), name


@pytest.mark.parametrize(("page", "script"), [("README.md", "example.py"), ("docs/frames.md", "model.py")])
def test_a_rewritten_frame(python, tmp_path, page, script):
    (tmp_path / script).write_text(blocks(page, "python")[0], "utf-8")
    python(script)
    (shown,) = blocks(page, "py")
    name = re.search(r"def (\w+)", shown)[1]
    assert (tmp_path / "dump" / f"{name}.py").read_text("utf-8").partition("\n\n")[2] == shown


def test_the_pdb_session(python, tmp_path):
    session, missed = blocks("docs/stepping.md", "text")
    typed = re.findall(r"^\(Pdb\) (.*\n)", session, re.MULTILINE)
    output = python("stepping.py", typed="".join([*typed, "c\n"]))
    output = output.replace("(Pdb) ", "").replace(f"{tmp_path}{os.sep}", "")
    assert quotes(re.sub(r"(?m)^\(Pdb\) .*$", "...", session[session.index("(Pdb)") :]), output), output
    assert quotes(missed, output), output


def test_what_became_of_a_line(python, tmp_path):
    python("-m", "dynascope", "run", "-o", "dump", "train.py")
    answer = command("why", tmp_path / "dump", "train.py:10").out
    assert quotes(shown_after("docs/inductor.md", "dynascope why dump train.py:10"), answer), answer


def test_the_nan_at_step_50(python, tmp_path):
    (tmp_path / "train.py").write_text(blocks("docs/numerics.md", "python")[0], "utf-8")
    output = python("-m", "dynascope", "run", "--numerics", "-o", "dump", "train.py")
    shown = shown_after("docs/numerics.md", "dynascope run --numerics -o dump train.py")
    assert quotes(re.sub(r"in [\d.]+ s", "in ... s", shown), output), output
