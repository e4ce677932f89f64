"""Budgets, ranks and bad input, on dumps made without torch."""

import io
import json
import shutil
import subprocess
import sys

import pytest
from diagnosing.support import command, write_dump
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynascope.analysis.why_text import closing_summary
from dynascope.recording import Location, model
from dynascope.text.terminal import show

QUESTIONS = [[], ["--all"], ["--json"], ["model.py:2"], ["model.py:3", "--json"], ["--max-breaks", "5"]]


@pytest.fixture
def dump(tmp_path):
    return write_dump(tmp_path / "dump")


def edit_manifest(dump, **fields):
    manifest = dump / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), **fields}))


def test_the_report(dump):
    assert command("why", dump).out.splitlines()[:6] == [
        "1 graph break, 1 recompile",
        "1 function traced into 1 graph by torch 2.8.0",
        "",
        "Graph breaks",
        "  model.py:3  call to print",
        "      print(y)",
    ]


def test_the_closing_summary(dump, tmp_path):
    assert closing_summary(dump).splitlines()[:3] == [
        "1 graph break, 1 recompile; 1.5 s of compile time.",
        "  model.py:3  call to print",
        "  model.py:2  shape of x changed: [4] -> [5] (1 recompile, 0.50 s)",
    ]
    assert closing_summary(tmp_path / "none") == ""


def test_findings_come_before_breaks(tmp_path):
    line = Location("/home/me/model.py", 2)
    finding = model.Finding(
        "nan", "sin gave the first NaN", "__compiled_fn_1", locations=[line], reproducer="r.py"
    )
    text = command("why", write_dump(tmp_path / "d", edit=lambda r: r.findings.append(finding))).out
    assert text.index("model.py:2  sin gave the first NaN") < text.index("r.py") < text.index("Graph breaks")


def test_torch_is_not_imported(dump):
    code = (
        "import sys; from dynascope.cli import main; d = sys.argv[1]; "
        "main(['why', d]); main(['why', d, 'model.py:2']); main(['diff', d, d]); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, dump], capture_output=True).returncode == 0


@pytest.mark.parametrize(("flag", "offender"), [("breaks", "model.py:3"), ("recompiles", "model.py:2")])
def test_budgets(dump, flag, offender):
    assert command("why", dump, f"--max-{flag}", 1).status == 0
    result = command("why", dump, f"--max-{flag}", 0, "--json")
    assert result.status == 1
    assert result.json["budgets"] == {flag: {"limit": 0, "count": 1, "exceeded": True}}
    assert offender in result.err
    with pytest.raises(SystemExit, match="2"):
        command("why", dump, f"--max-{flag}", -1)


def test_a_killed_job_cannot_pass_a_budget(dump):
    edit_manifest(dump, complete=False, in_progress=["0/1"])
    assert "stops while compiling step" in command("why", dump).out
    assert command("why", dump, "--max-breaks", 9).status == 2


def test_a_capture_that_failed_to_watch_cannot_pass_a_budget(dump):
    edit_manifest(dump, faults=[{"task": "Breaks.start", "message": "AttributeError"}])
    assert command("why", dump).status == 0
    result = command("why", dump, "--max-breaks", 9)
    assert (result.status, "capture failed at Breaks.start" in result.err) == (2, True)


def test_ranks_are_merged_and_the_odd_ones_named(tmp_path):
    for rank in range(256):
        write_dump(
            tmp_path / f"rank_{rank}",
            file=f"/host{rank}/model.py",
            operator="cos" if rank in (3, 4, 5, 200) else "sin",
            edit=(lambda recording: recording.breaks.clear()) if rank == 7 else None,
        )
    text = command("why", tmp_path).out
    assert text.count("call to print") == 2
    assert (
        "ranks 3-5, 200 against ranks 0-2, 6, 8-199, 201-255, first in operators:  step: sin became cos"
        in text
    )
    assert "rank 7 against ranks 0-2, 6, 8-199, 201-255, first in breaks" in text
    assert "graph break only in rank_0: call to print" in text
    assert "(only ranks 0-6, 8-255)" in text
    assert command("why", tmp_path, "--max-breaks", 1, "--max-recompiles", 1).status == 0


def test_equal_ranks_and_a_missing_one(tmp_path):
    for rank in (0, 2):
        write_dump(tmp_path / f"rank_{rank}", edit=lambda recording: setattr(recording, "world_size", 3))
    text = command("why", tmp_path).out
    assert "on ranks 0, 2, which all compiled the same" in text
    assert "no dump here of rank 1" in text


def test_diff_goes_rank_by_rank(tmp_path):
    for run, operators in (("a", ["sin", "sin"]), ("b", ["sin", "cos"]), ("c", ["sin"] * 3)):
        for rank, operator in enumerate(operators):
            write_dump(tmp_path / run / f"rank_{rank}", operator=operator)
    (difference,) = command("diff", tmp_path / "a", tmp_path / "b", "--json").json["differences"]
    assert (difference["message"], difference["ranks"]) == ("sin became cos", ["rank_1"])
    assert command("diff", tmp_path / "a", tmp_path / "c", "--json").json["first_stage"] == "ranks"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda dump: (dump / "manifest.json").unlink(), "not a dynascope dump"),
        (lambda dump: (dump / "manifest.json").write_text(""), "is empty"),
        (lambda dump: (dump / "manifest.json").write_text("[1]"), "no JSON object"),
        (lambda dump: edit_manifest(dump, format_version=99), "format version 99"),
        (lambda dump: edit_manifest(dump, breaks="none"), "breaks should be list"),
    ],
)
def test_trouble_names_its_cause(dump, tmp_path, damage, cause):
    intact = write_dump(tmp_path / "intact")
    damage(dump)
    for words in (["why", dump], ["why", dump, "model.py:2"], ["diff", intact, dump]):
        result = command(*words)
        assert (result.status, cause in result.err) == (2, True), result
        assert cause in json.dumps(command(*words, "--json").json)


def test_a_truncated_manifest_shows_what_came_before(dump):
    manifest = dump / "manifest.json"
    text = manifest.read_text()
    manifest.write_text(text[: text.index('"recompiles"') + 30])
    result = command("why", dump, "--max-recompiles", 0)
    assert (result.status, "truncated" in result.out, "model.py:3  call to print" in result.out) == (
        2,
        True,
        True,
    )


def test_missing_artifacts_are_named(dump):
    shutil.rmtree(dump / "sources")
    result = command("why", dump)
    assert (result.status, "missing from the dump: sources/model.0.txt" in result.out) == (0, True)
    assert "model.py:3  call to print" in result.out


def test_a_dump_zipped_on_windows(tmp_path):
    written = write_dump(tmp_path / "written", file="C:\\Users\\me\\model.py")
    for file in filter(lambda path: path.is_file(), written.rglob("*")):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    shutil.unpack_archive(shutil.make_archive(str(tmp_path / "dump"), "zip", written), tmp_path / "moved")
    shutil.rmtree(written)
    assert command("why", tmp_path / "moved", "model.py:2").out.startswith("model.py:2  y = x.sin()\n")


@pytest.mark.parametrize("absolute", [False, True])
def test_paths_cannot_leave_the_dump(dump, tmp_path, absolute):
    outside = tmp_path / "outside.txt"
    outside.write_text("private\n" * 5)
    copy = str(outside) if absolute else "../outside.txt"
    edit_manifest(dump, sources=[{"file": "/home/me/model.py", "copy": copy}])
    result = command("why", dump)
    assert "points outside the dump" in result.out
    assert "private\n" not in result.out + result.err


@pytest.mark.parametrize(
    ("target", "cause"),
    [("other.py:1", "the dump knows model.py"), ("model.py:99", "has no line 99"), ("model.py", "FILE:LINE")],
)
def test_a_line_that_is_not_there(dump, target, cause):
    result = command("why", dump, target)
    assert (result.status, cause in result.err) == (2, True)


def test_control_characters_and_markup_do_nothing(tmp_path, dump):
    text = "\x1b]0;title\x07\x9b2J\u202e[bold red]x[/]:smile:"
    odd = write_dump(tmp_path / "odd", file=f"/{text[:14]}.py", source=f"{text}\n" * 4, operator=text)
    for result in (command("why", odd), command("why", odd, text), command("diff", dump, odd)):
        assert (result.out + result.err).replace("\n", "").isprintable()
        assert "[bold red]x[/]:smile:" in result.out + result.err

    terminal = io.StringIO()
    terminal.isatty = lambda: True
    show([[text]], terminal)
    assert terminal.getvalue() == "\\x1b]0;title\\x07\\x9b2J\\u202e[bold red]x[/]:smile:\n"


def _slots(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, (dict, list)):
            yield from _slots(item)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_an_edited_manifest_never_gives_a_traceback(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("edited")
    intact, edited = write_dump(folder / "rank_0"), write_dump(folder / "rank_1")
    manifest = json.loads((edited / "manifest.json").read_text())
    odd = st.sampled_from([None, "", "step_0", "0/0", "nan", "\n", -1, 0, 2**40, 1e308, [], {}, True])
    for _ in range(3):
        owner, key = data.draw(st.sampled_from(list(_slots(manifest))))
        owner[key] = json.loads(json.dumps(data.draw(odd)))
    (edited / "manifest.json").write_text(json.dumps(manifest))
    for words in (*(["why", edited, *q] for q in QUESTIONS), ["why", folder], ["diff", intact, edited]):
        result = command(*words)
        assert result.status in (0, 1, 2)
        assert result.out or result.err
