"""Logs as people really have them, through `why`, `import`, `diff` and `report`."""

import gzip
import json
import os
import pty
import random
import re
import subprocess
import sys

import pytest
from diagnosing.support import command
from logs import writing

import dynascope
from dynascope.recording import load, load_all

LOG = writing.log()


@pytest.fixture
def save(tmp_path):
    def saved(content, name="trace.log"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


def verdict(path):
    answer = command("why", path, "--json").json
    return {key: answer[key] for key in ("totals", "breaks", "recompiles", "problems")}


def imported(path):
    assert command("import", path, "-o", path.parent / "dump").status == 0
    return load(path.parent / "dump")


def test_the_verdict_writes_nothing(save, tmp_path):
    answer = verdict(save(LOG))
    (found,), (recompile,) = answer["breaks"], answer["recompiles"]
    assert (found["kind"], found["place"]["line"], found["place"]["source"]) == ("print", 3, "print(y)")
    assert recompile["cause"] == "shape of x changed: [4] -> [5]"
    assert (recompile["place"]["file"], recompile["place"]["source"]) == (writing.MODEL, "y = x.sin()")
    assert (answer["totals"]["graphs"], answer["totals"]["seconds"], answer["problems"]) == (2, 8.0, [])
    assert os.listdir(tmp_path) == ["trace.log"]


def test_a_line_and_its_triton_kernel(save):
    assert "triton_poi_fused_sin_0" in command("why", save(LOG), "model.py:2").out
    assert "model.py:2" in command("why", save(LOG), "triton_poi_fused_sin_0").out


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(LOG.encode()),
        LOG.replace("\n", "\r\n"),
        "\ufeff" + LOG,
        LOG.rstrip("\n"),
        LOG.replace("\n\t\n", "\n\n"),
        re.sub(r"(?m)^(?=.)", "3: ", LOG),
        LOG.replace("\nV1225", "\nEpoch 1\n\tloss 0.5\n 40%|##\rV1225"),
        LOG.replace("\n\tdef call", "\nwarning: low memory\n\tdef call"),
        LOG.replace('"cache_size": 0', '"cache_size": 0, "loss": NaN'),
    ],
    ids=["gzip", "crlf", "bom", "no_newline", "emptied", "labelled", "mixed", "interrupted", "nan"],
)
def test_as_saved_or_copied(save, content):
    assert verdict(save(content, "other")) == verdict(save(LOG))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (LOG[: LOG.rindex("tl.store")], "cut off"),
        (LOG[: LOG.rindex('"co_name"')], "cut off"),
        (LOG + "V12", "cut off"),
        (LOG[: LOG.rindex("\tdef call")], "checksum"),
        (LOG.replace("tl.store", "tl.write"), "checksum"),
        (LOG.replace('"ph": "E"', '"ph": "e"', 1), "checksum"),
        (gzip.compress(LOG.encode())[:-12], "cannot be read to its end"),
        (LOG + writing.record("compilation_metrics", [1], id="5/0"), "not in the form"),
        (LOG + writing.record("link") + "\torphan\n", "lost its header"),
        (LOG.split("\n", 2)[2], "its beginning"),
    ],
    ids=["payload", "header", "prefix", "line", "edited", "unneeded", "gzip", "shape", "orphan", "tail"],
)
def test_damage_is_named_and_no_budget_passes(save, content, said):
    path = save(content)
    result = command("why", path)
    assert result.status == 0 and said in result.out and "call to print" in result.out
    imported(path)
    for run in (path, path.parent / "dump"):
        assert command("why", run, "--max-breaks", 9).status == 2
    assert command("why", save(LOG), "--max-breaks", 9).status == 0


def test_a_log_that_stops_between_records_names_what_was_compiling(save):
    path = save(LOG[: LOG.rindex("V1225", 0, LOG.rindex("inductor_output_code"))])
    assert "stops while compiling step" in command("why", path).out
    assert command("why", path, "--max-recompiles", 9).status == 2
    assert {span.name for span in imported(path).recording.spans if "unfinished" in span.details} == {
        "dynamo",
        "inductor_compile",
    }


def test_no_value_in_a_header_makes_it_crash(save, tmp_path):
    rng, values = random.Random(0), ["null", "[]", "{}", '"../x"', "-1", "1e999", "10" * 20, "[[1]]", "true"]
    places = list(re.finditer(r'(?<=": )("[^"\\]*"|\d+|\[\d\]|\{\})', LOG))
    for _ in range(150):
        text = LOG
        for found in sorted(rng.sample(places, 4), key=lambda found: -found.start()):
            text = text[: found.start()] + rng.choice(values) + text[found.end() :]
        assert command("report", save(text), "-o", tmp_path / "page.html").status == 0


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "it is empty"),
        ("name,loss\n", "no record"),
        (bytes(range(256)), "no record"),
        (LOG.encode("utf-16"), "UTF-16"),
        (LOG.replace("\n", "\r"), "CR alone"),
        (LOG.expandtabs(4), "spaces for its tabs"),
        (
            "V1225 15:02:14.475000 7 torch/_dynamo/guards.py:1] [0/1] [__recompiles] Recompiling\n",
            "TORCH_TRACE=DIR",
        ),
    ],
    ids=["empty", "text", "binary", "utf16", "cr", "pasted", "torch_logs"],
)
def test_a_file_that_is_no_log_gets_one_line(save, tmp_path, content, said):
    for words in (["why"], ["report"], ["import", "-o", tmp_path / "dump"]):
        result = command(*words, save(content))
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1) and said in result.err
    assert os.listdir(tmp_path) == ["trace.log"]


def test_the_oldest_logs_have_no_metrics_and_list_their_guards(save):
    start = {"stack": [{"line": 1, "name": "main", "filename": 0}]}
    text = writing.record("str", [writing.MODEL, 0], pid=140424060892160)
    for number in range(2):
        at = {"id": f"0/{number}", "pid": 140424060892160 + number}  # A thread's id.
        text += writing.record("dynamo_start", start, **at)
        text += writing.record("dynamo_output_graph", {}, writing.GRAPH.format(file="m.py", n=4), **at)
        text += writing.record("dynamo_guards", {}, json.dumps([{"code": f"L['n'] == {number}"}]), **at)
    recording = imported(save(text)).recording
    assert recording.complete and (len(recording.graphs), len(recording.recompiles)) == (2, 1)
    (failure,) = recording.recompiles[0].failures
    assert (failure.subject, failure.old, failure.new) == ("n", "0", "1")
    assert [function.name for function in recording.functions] == [
        "frame 0"
    ]  # The stack has only its caller.
    assert command("why", save(text), "--max-breaks", 0).status == 2


def test_settings_and_unknown_records_are_kept(save):
    dump = imported(
        save(LOG + writing.artifact("../vllm plan", "text", id="0/1") + writing.record("novel", {"a": 1}))
    )
    kept = [dump.read_text(file.path) for file in dump.recording.files if file.kind == "record"]
    assert "text\n" in kept and '{"novel": {"a": 1}}\n' in kept
    assert json.loads(dump.read_text("settings.0.json")) == {"dynamo": {"recompile_limit": 8}}


@pytest.mark.parametrize(("source", "is_used"), [(writing.SOURCE, True), ("\n" + writing.SOURCE, False)])
def test_a_local_file_is_used_only_if_it_agrees(save, source, is_used):
    file = str(save(source, "model.py"))
    lines = imported(save(writing.log(file))).source_lines(file)
    assert lines == (source.splitlines() if is_used else ["", "y = x.sin()", "print(y)"])


def test_a_secret_is_masked_even_before_the_log_names_it(save, tmp_path):
    secret = "hf_0123456789abcdef"
    script = writing.artifact("fx_graph_runnable", f"os.environ['TORCH_HUB_TOKEN'] = '{secret}'", id="0/1")
    text = writing.log(guard=f"| | +- EQUALS_MATCH: L['x'].key == '{secret}'") + script
    path = save(text + writing.record("novel", {"value": secret}))
    dump = imported(path)
    assert "masked TORCH_HUB_TOKEN" in dump.recording.compilations[0].guards[-1].code
    assert not [file for file in dump.root.rglob("*") if file.is_file() and secret in file.read_text()]


def test_ranks_beside_other_files(save, tmp_path):
    order = ["all_reduce", "all_gather"]
    for rank in range(4):
        text = writing.log(
            collectives=order[:: -1 if rank == 1 else 1], cache="hit" if rank == 3 else "miss", rank=rank
        )
        save(text, f"logs/dedicated_log_torch_trace_{'rank_0_' if rank == 0 else ''}{'wxyz'[rank]}.log")
    save("", "logs/dedicated_log_torch_trace_empty.log")
    save(writing.record("str", ["worker.py", 0]), "logs/dedicated_log_torch_trace_worker.log")
    save("loss", "logs/notes.txt")
    assert command("import", *(tmp_path / "logs").iterdir(), "-o", tmp_path / "dump").status == 0
    assert [dump.root.name for dump in load_all(tmp_path / "dump")] == [f"rank_{rank}" for rank in range(4)]
    for run in ("logs", "dump"):
        same, reordered, hit = command("why", tmp_path / run, "--json").json["rank_groups"]
        assert (same["ranks"], reordered["ranks"], hit["ranks"]) == (
            ["rank_0", "rank_2"],
            ["rank_1"],
            ["rank_3"],
        )
        assert [reordered["difference"][key] for key in ("stage", "a", "b")] == ["collectives", *order]
        assert [hit["difference"][key] for key in ("stage", "a", "b")] == [
            "caches",
            "fx_graph miss",
            "fx_graph hit",
        ]


@pytest.mark.parametrize(("second", "said"), [(None, "no dump here of rank 1"), ("", "rank 1 is empty")])
def test_a_rank_without_a_log_keeps_no_budget(save, tmp_path, second, said):
    for rank, text in enumerate((LOG, second, LOG)):
        if text is not None:
            save(text, f"dedicated_log_torch_trace_rank_{rank}_x.log")
    result = command("why", tmp_path, "--max-breaks", 9)
    assert (result.status, said in result.out) == (2, True)


@pytest.mark.parametrize(
    "files",
    [
        {"dedicated_log_torch_trace_launcher.log": "", "node/dedicated_log_torch_trace_x.log": LOG},
        {"manifest.json": '{"job": 1}', "dedicated_log_torch_trace_x.log": LOG},
        {"node/trace.log": LOG},
    ],
    ids=["under an empty log", "beside another manifest", "renamed below"],
)
def test_a_log_is_found_in_its_folder(save, tmp_path, files):
    for name, text in files.items():
        save(text, f"job/{name}")
    assert verdict(tmp_path / "job") == verdict(save(LOG))


def test_a_rank_in_a_records_header_counts_before_a_number_in_the_name(save):
    assert imported(save(writing.log(rank=2), "lora_rank16.log")).recording.rank == 2


def test_a_log_that_came_after_its_folders_import_is_named(save, tmp_path):
    save(LOG, "dedicated_log_torch_trace_a.log")
    assert command("import", tmp_path, "-o", tmp_path).status == 0
    assert verdict(tmp_path)["problems"] == []
    later = (tmp_path / "manifest.json").stat().st_mtime + 60
    os.utime(save(LOG, "dedicated_log_torch_trace_b.log"), (later, later))
    assert "trace_b.log is newer" in verdict(tmp_path)["problems"][0]


def test_precompiled_code_is_unseen_and_no_sign_of_a_killed_job(save):
    start = writing.record("dynamo_start", {"stack": [{"line": 9, "name": "other", "filename": 1}]}, id="1/0")
    path = save(LOG + start + writing.phase("precompile_load_guards", "B", 99, id="1/0"))
    result = command("why", path, "--max-breaks", 9)
    assert (result.status, "killed" in result.out) == (2, False)
    assert "other came compiled from torch's precompile cache" in result.out


def test_ranks_that_were_joined_into_one_file(save):
    answer = command("why", save(writing.log(rank=0, pid=1) + writing.log(rank=1, pid=2)), "--json").json
    assert (answer["ranks"], answer["totals"]["recompiles"]) == (["rank_0", "rank_1"], 1)


def test_diff_and_report_and_explore(save):
    a, b = save(LOG), save(writing.log(guard="| | +- LENGTH_CHECK: len(L['x']) == 1"), "b.log")
    assert command("diff", a, a).status == 0
    assert "new guard" in command("diff", a, b).out
    assert command("report", a).out.strip() == f"{a}.html"
    assert "step" in str(dynascope.explore(a))


def test_import_replaces_its_own_dump_and_nothing_else(save, tmp_path):
    own = save("mine", "dump/notes.txt")
    imported(save(LOG + writing.artifact("once", "text")))
    assert not list(imported(save(LOG)).root.rglob("*once*")) and own.read_text() == "mine"
    taken = save("mine", "other/settings.0.json")
    result = command("import", save(LOG), "-o", taken.parent)
    assert result.status == 2 and "in the way" in result.err and taken.read_text() == "mine"


def test_import_shows_progress_on_a_terminal_and_needs_no_torch(save, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from dynascope.cli import main; sys.exit(main())"
    ours, theirs = pty.openpty()
    words = [sys.executable, "-c", program, "import", save(LOG), "-o", tmp_path / "dump"]
    with subprocess.Popen(
        words, stderr=theirs, stdout=subprocess.DEVNULL, env={**os.environ, "TERM": "xterm"}
    ) as job:
        assert job.wait(120) == 0
    assert b"Reading 1 log" in os.read(ours, 2**16)
    for descriptor in (ours, theirs):
        os.close(descriptor)
