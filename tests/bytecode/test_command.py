"""`dynascope decompile`, as people run it."""

import contextlib
import dis
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from bytecode.pyc_files import compiled, pyc, with_function

ONE, TWO = "x = 1\n", "def f(a):\n    return a + 2\n"


def tree(folder="out"):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in paths}


def underflowing(code):
    return code.replace(co_code=bytes([dis.opmap["POP_TOP"], 0]) * (len(code.co_code) // 2))


def test_one_file_is_printed(command):
    result = command("m.pyc", files={"m.pyc": pyc(TWO)})
    assert (result.status, result.out, result.err) == (0, TWO, "")


def test_a_pipe_is_read_to_its_end():
    source = f"x = {'long' * 50_000!r}\n".replace("'", '"')
    words = [sys.executable, "-m", "dynascope", "decompile", "/dev/stdin"]
    assert subprocess.check_output(words, input=pyc(source)).decode() == source


def test_a_file_named_twice_is_written_once(command):
    result = command("src", "./src/m.pyc", "-o", "out", files={"src/m.pyc": pyc(ONE)})
    assert (result.status, result.err, tree()) == (0, "", {"m.py": ONE})


def test_the_input_is_not_run(command):
    assert command("m.pyc", "--verify", files={"m.pyc": pyc("open('ran', 'w')\n")}).status == 0
    assert not Path("ran").exists()


@pytest.mark.parametrize("jobs", [1, 3])
def test_folders_are_mirrored(command, jobs):
    files = {
        "src/a/b.c.pyc": pyc(ONE),
        "src/__pycache__/m.cpython-313.pyc": pyc(TWO),
        "src/p/__pycache__/__init__.cpython-310.opt-2.pyc": pyc(ONE),
        "src/p/__pycache__/test_x.cpython-312-pytest-8.3.4.pyc": pyc(ONE),
        "src/ü %s/n.pyc": pyc(TWO),
        "src/notes.txt": b"not bytecode",
    }
    assert command("src", "-o", "out", "-j", jobs, files=files).status == 0
    assert tree() == {
        "a/b.c.py": ONE,
        "m.py": TWO,
        "p/__init__.py": ONE,
        "p/test_x.py": ONE,
        "ü %s/n.py": TWO,
    }


def test_one_file_goes_into_a_folder_or_to_the_name_given(command):
    assert command("a/m.pyc", "-o", "out", files={"a/m.pyc": pyc(ONE)}).status == 0
    assert command("a/m.pyc", "-o", "out/other.py").status == 0
    assert tree() == {"m.py": ONE, "other.py": ONE}


def test_versions_side_by_side_are_all_kept(command):
    names = ["m.cpython-39.pyc", "m.cpython-313.opt-1.pyc", "m.cpython-313.pyc"]
    files = {f"src/__pycache__/{name}": pyc(f"x = {index}") for index, name in enumerate(names)}
    assert command("src", "-o", "out", files=files).status == 0
    assert tree() == {"m.cpython-39.py": "x = 0\n", "m.cpython-313.opt-1.py": "x = 1\n", "m.py": "x = 2\n"}


def test_two_inputs_never_share_an_output(command):
    result = command("a", "b", "-o", "out", "--force", files={"a/m.pyc": pyc(ONE), "b/m.pyc": pyc(TWO)})
    assert (result.status, tree()) == (1, {"m.py": ONE})
    assert "b/m.pyc: not written" in result.err


def test_existing_files_need_force(command):
    result = command(
        "src", "-o", "out", files={"src/m.pyc": pyc(ONE), "src/n.pyc": pyc(TWO), "out/m.py": b"mine"}
    )
    assert (result.status, tree()) == (1, {"m.py": "mine", "n.py": TWO})
    assert "out/m.py exists already; --force" in result.err
    assert (command("src", "-o", "out", "--force").status, tree()) == (0, {"m.py": ONE, "n.py": TWO})


def test_force_does_not_write_through_a_link(command):
    Path("out").mkdir()
    Path("out/m.py").symlink_to("../precious")
    assert (
        command("m.pyc", "-o", "out", "--force", files={"m.pyc": pyc(ONE), "precious": b"mine"}).status == 0
    )
    assert (Path("precious").read_text(), tree()) == ("mine", {"m.py": ONE})


def test_odd_entries_cost_only_themselves(command):
    Path("src").mkdir()
    os.mkfifo("src/pipe.pyc")
    Path("src/loop").symlink_to(".")
    Path("src/dangling.pyc").symlink_to("nowhere")
    result = command("src", "missing.pyc", "-o", "out", files={"src/m.pyc": pyc(ONE), "src/a\n\x1b.pyc": b""})
    assert (result.status, tree()) == (1, {"m.py": ONE})
    assert sorted(result.err.splitlines()) == [
        "missing.pyc: No such file or directory",
        "src/a\\n\\x1b.pyc: the file is empty",
        "src/dangling.pyc: not a regular file",
        "src/pipe.pyc: not a regular file",
    ]


def test_a_folder_without_bytecode_is_reported(command):
    result = command("src", "-o", "out", files={"src/m.py": b"x = 1"})
    assert (result.status, result.err) == (1, "src: the folder holds no .pyc files\n")


def test_a_function_that_fails_costs_only_itself(command):
    module = with_function(compiled("def bad(a):\n    return a\n" + TWO), underflowing)
    result = command("m.pyc", "-o", "out", files={"m.pyc": pyc(module)})
    assert result.status == 1 and "m.pyc: cannot decompile bad at offset" in result.err
    text, namespace = tree()["m.py"], {}
    assert any("POP_TOP" in line for line in text.splitlines() if line.lstrip().startswith("#"))
    exec(text, namespace)
    assert namespace["f"](1) == 3
    with pytest.raises(Exception, match="decompile"):
        namespace["bad"](1)

    report = command("m.pyc", "-o", "again", "--verify").out.splitlines()
    assert report[0] == "m.pyc: <module>: exact" and report[1].startswith(
        "m.pyc: bad: not proven: at offset 0"
    )
    assert report[2:] == ["m.pyc: f: exact", "2 of 3 modules, classes and functions are exact"]


@pytest.mark.parametrize(
    "words",
    [
        "",
        "src",
        "src/m.pyc src/m.pyc",
        "src -o src/m.pyc",
        "src -o out -j 0",
        "src -o out --python python",
        "src -o out --verify --python ./missing",
        "src -o out --verify --python true",
    ],
)
def test_wrong_usage(command, words):
    result = command(*words.split(), files={"src/m.pyc": pyc(ONE)})
    assert (result.status, result.out) == (2, "") and "error:" in result.err
    assert not Path("out").exists()


def test_the_report_stays_out_of_printed_source(command):
    result = command("m.pyc", "--verify", files={"m.pyc": pyc(TWO)})
    assert (result.status, result.out) == (0, TWO) and "m.pyc: f: exact" in result.err


def test_files_of_another_version(command, other_python):
    Path("m.py").write_text(TWO)
    subprocess.run([other_python, "-c", "import py_compile; py_compile.compile('m.py', 'm.pyc')"], check=True)
    unproven = command("m.pyc", "--verify")
    assert (unproven.status, unproven.out) == (1, TWO)
    assert f"there is no Python {other_python.rpartition('python')[2]}" in unproven.err
    assert command("m.pyc", "--verify", "--python", other_python).status == 0


def test_progress_shows_on_a_terminal(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.pyc").write_bytes(pyc(ONE))
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "dynascope", "decompile", ".", "-o", "out"]
    subprocess.run(words, cwd=tmp_path, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"/2 files" in shown and b"Wrote 2 of 2 files to out" in shown


def test_output_is_utf8_whatever_the_locale(tmp_path):
    (tmp_path / "m.pyc").write_bytes(pyc("def é():\n    pass\n"))
    words = [sys.executable, "-m", "dynascope", "decompile", tmp_path / "m.pyc", "--verify"]
    output = subprocess.check_output(words, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert output.decode() == "def é():\n    pass\n"
