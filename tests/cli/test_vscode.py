"""`dynascope vscode` only ever inserts into launch.json."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dynascope.cli import _jsonc, main

LAUNCH = Path(".vscode/launch.json")
OURS = {
    "name": "dynascope: train.py",
    "type": "debugpy",
    "request": "launch",
    "module": "dynascope",
    "args": ["run", "--debug", "train.py"],
    "cwd": "${workspaceFolder}",
    "console": "integratedTerminal",
    "justMyCode": False,
    "subProcess": True,
}
THEIRS = """{
\t// See https://example.com/docs ] }
\t"version": "0.2.0",
\t"inputs": [{"configurations": []}],
\t"configurations": [
\t\t{
\t\t\t"name": "café // not a comment ]", /* "configurations": [ */
\t\t\t"args": ["\\"", "\\\\",],
\t\t}COMMA // about the café
\t\t// {"name": "retired"},
\t],
}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").touch()


def add_to(content, *words):
    LAUNCH.parent.mkdir(exist_ok=True)
    LAUNCH.write_bytes(content)
    return main(["vscode", *(words or ["train.py"])]), LAUNCH.read_bytes()


def plain_json(text):
    """An independent reading: comments and trailing commas struck out, the rest left to `json`."""
    for noise in (r"//[^\r\n]*|/\*.*?\*/|\ufeff", r",(?=\s*[]}])"):
        text = re.sub(rf'("(?:[^"\\]|\\.)*")|{noise}', lambda found: found[1] or "", text, flags=re.DOTALL)
    return json.loads(text)


def only_inserted(before, after):
    remaining = iter(after)
    return all(item in remaining for item in before)


def test_a_new_file(capsys):
    assert main(["vscode", "train.py"]) == 0
    assert json.loads(LAUNCH.read_text()) == {"version": "0.2.0", "configurations": [OURS]}
    assert "Added 'dynascope: train.py'" in capsys.readouterr().out


@pytest.mark.parametrize("comma", ["", ","])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("", "latin-1")]
)
def test_all_that_was_there_survives(comma, newline, mark, encoding):
    before = mark + THEIRS.replace("COMMA", comma).replace("\n", newline)
    status, content = add_to(before.encode(encoding))
    entry = ("\n" + json.dumps(OURS, indent="\t")).replace("\n", f"{newline}\t\t") + comma
    expected = THEIRS.replace("COMMA", ",").replace("\n", newline).replace('"},', '"},' + entry)
    assert (status, content.decode(encoding)) == (0, mark + expected)


@pytest.mark.parametrize(
    "before",
    [
        "",
        "\ufeff",
        "// nothing yet",
        "{}",
        '{"version": "0.2.0"}',
        '{"version": "0.2.0", // why\n}',
        '{"configurations":[]}',
        '{"configurations": [/* none */]}',
        '{"configurations": [ // none\r\n]}',
        '{"configurations": 1, "configurations": []}',
        '{"configur\\u0061tions": []}',
    ],
)
def test_files_with_no_configuration_yet(before):
    status, content = add_to(before.encode())
    assert status == 0
    assert plain_json(content.decode())["configurations"] == [OURS]
    assert only_inserted(before, content.decode())


@pytest.mark.parametrize(
    ("before", "complaint"),
    [
        ('{"configurations": [\n{}\n{}]}', "line 3: expected ',' or ']'"),
        ('{"configurations": [', "the file ends"),
        ("{/* open", "a comment is never closed"),
        ("{'configurations': []}", "double quotes"),
        ('{"a": True}', "'True' is not a JSON value"),
        ('{"a": "C:\\project"}', "is not a JSON value"),
        ("<<<<<<< HEAD\n{}", "line 1: expected a value, but found '<<<<<<< HEAD'"),
        ("{} {}", "text follows"),
        ("[,]", "expected a value"),
        ("[]", "one object"),
        ('{"configurations": {}}', "should be a list"),
        pytest.param("[" + "/* " * 100_000, "never closed", id="open comments"),
        pytest.param('["' + "a\\b" * 100_000, "expected a value", id="open string"),
        pytest.param("[" * 100_000, "more than 100 deep", id="deep"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_left_alone(before, complaint, capsys):
    assert add_to(before.encode()) == (1, before.encode())
    message = capsys.readouterr().err
    assert "launch.json was left as it is" in message
    assert complaint in message


# A pattern that backtracked would not finish these in a lifetime, nor a quadratic one in minutes.
@pytest.mark.parametrize(
    "inside",
    [
        pytest.param(" " * 500_000, id="spaces"),
        pytest.param("{}" + " \t" * 250_000, id="after an item"),
        pytest.param("/**/ " * 100_000, id="comments"),
        pytest.param("\n" + " " * 500_000, id="indented closer"),
        pytest.param("\r\n  " * 100_000, id="blank lines"),
        pytest.param("// " * 100_000 + "\n", id="slashes"),
        pytest.param('"' + "\\\\ " * 100_000 + '"', id="escapes"),
    ],
)
def test_long_runs_of_anything(inside):
    before = f'{{"configurations": [{inside}]}}'
    status, content = add_to(before.encode())
    assert status == 0
    assert plain_json(content.decode())["configurations"][-1] == OURS
    assert only_inserted(before, content.decode())


def test_repeating_adds_nothing_and_other_arguments_add_another():
    _, once = add_to(b"")
    assert add_to(once) == (0, once)
    arguments = ["--debug", "--", 'a "b" \\ é', "\u2028"]
    _, twice = add_to(once, "-o", "out", "--log", "train.py", *arguments)
    first, second = json.loads(twice)["configurations"]
    assert first == OURS
    assert second["name"] == "dynascope: train.py (2)"
    assert second["args"] == ["run", "--debug", "-o", "out", "--log", "train.py", *arguments]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_a_link_stays_a_link_and_the_mode_stays():
    shared = Path("shared.json")
    shared.write_text("{}")
    shared.chmod(0o640)
    LAUNCH.parent.mkdir()
    LAUNCH.symlink_to(shared.absolute())
    assert main(["vscode", "-m", "pkg.train"]) == 0
    assert LAUNCH.is_symlink()
    assert shared.stat().st_mode & 0o777 == 0o640
    assert json.loads(shared.read_text())["configurations"][0]["args"] == [
        "run",
        "--debug",
        "-m",
        "pkg.train",
    ]
    assert sorted(os.listdir()) == [".vscode", "shared.json", "train.py"]


BLANKS = st.lists(st.sampled_from([" ", "\t", "\n", "\r\n", '// ],"\n', "/* ,]\n// */", "/**/"]), max_size=3)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.data(), st.integers(0, 2), st.booleans())
def test_blanks_and_comments_anywhere(data, count, trailing):
    items = " , ".join(['{ "n" : [ 1 , ] }'] * count) + (" ," if trailing and count else "")
    tokens = f"[ {items} ]".split()
    before = "".join(token + "".join(data.draw(BLANKS)) for token in tokens)
    after = _jsonc.append(before, _jsonc.parse(before), {"new": [1]})
    assert plain_json(after) == [{"n": [1]}] * count + [{"new": [1]}]
    assert only_inserted(before, after)
