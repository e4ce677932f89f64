"""Each cause planted in programs/causes.py is reported once, with its line and values."""

import re

import pytest
from diagnosing.support import PROGRAMS, command, marked, run_program

PROGRAM = PROGRAMS / "causes.py"
BREAKS = {
    "branch": ("data_dependent_branch", "resumed"),
    "print": ("print", "resumed"),
    "item": ("item", "resumed"),
    "unsupported": ("unsupported_call", "resumed"),
    "nested": ("explicit", "resumed"),
    "logger": ("logging", "resumed"),
    "disabled": ("disabled", "resumed"),
    "cascade break": ("explicit", "resumed"),
    "loop": ("print", "frame_eager"),
    "try": ("print", "frame_eager"),
    "with": ("print", "frame_eager"),
    "fullgraph": ("print", "error"),
}
RECOMPILES = {
    "shape": ("shape", "x", "[4, 8]", "[6, 8]"),
    "dtype": ("dtype", "x", "torch.float32", "torch.float64"),
    "scalar": ("value", "n", "2", "3"),
    "length": ("length", "items", "2", "3"),
    "attribute": ("value", "self.scale", "2", "3"),
    "grad_mode": ("global_state", "grad_mode", "True", "False"),
    "autocast": ("global_state", "autocast", "off", "torch.bfloat16"),
    "default_dtype": ("global_state", "default_dtype", "torch.float32", "torch.float64"),
    "stride": ("stride", "x", "[3, 1]", "[1, 3]"),
    "requires_grad": ("requires_grad", "x", "False", "True"),
    "device": ("device", "x", "cpu", "meta"),
    "condition": ("shape_condition", "x.shape[0]", "5 <= x.shape[0]", "x.shape[0] = 3"),
    "global": ("value", "FACTOR", "'a'", "'b'"),
    "enum": ("value", "mode", "Mode.FAST", "Mode.EXACT"),
    "callback": ("identity", "activation", "function sin", "function cos"),
    "optional": ("value", "bias", "None", "a tensor"),
    "keys": ("keys", "options", "without 'double'", "with 'double'"),
    "aliasing": ("aliasing", "a and b", "distinct", "the same tensor"),
    "cascade": ("shape", "x", "[2, 3]", "[5, 3]"),
    "limit": ("value", "name", "'a'", "'bb'"),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("causes")
    return folder, run_program("causes.py", folder, TORCH_LOGS="recompiles")


@pytest.fixture(scope="module")
def answer(run):
    return command("why", run[0], "--json").json


def at(answer, section, marker):
    (found,) = (each for each in answer[section] if each["place"]["line"] == marked(PROGRAM, marker))
    assert found["place"]["name"] == "causes.py"
    assert found["place"]["source"].endswith(f"# {marker}")
    return found


@pytest.mark.parametrize("marker", BREAKS)
def test_break(answer, marker):
    found = at(answer, "breaks", marker)
    assert (found["kind"], found["effect"]) == BREAKS[marker]
    assert found["remedy"]


@pytest.mark.parametrize("marker", RECOMPILES)
def test_recompile(answer, marker):
    found = at(answer, "recompiles", marker)
    assert (found["kind"], found["subject"], found["old"], found["new"]) == RECOMPILES[marker]
    assert found["explanation"] not in ("", "cause not known")
    assert not (found["normal"] and found["remedy"])
    assert found["guard"]
    assert found["seconds"] > 0
    assert found["other_changes"] == []


def test_nothing_else_is_reported(answer):
    assert (len(answer["breaks"]), len(answer["recompiles"])) == (len(BREAKS), len(RECOMPILES))
    assert answer["notes"] == answer["problems"] == []


def test_recompiles_number_as_many_as_torch_logs(run, answer):
    logged = run[1].count("Recompiling function")
    assert answer["totals"]["recompiles"] == sum(each["count"] for each in answer["recompiles"]) == logged


@pytest.mark.parametrize("marker", ["nested", "logger"])
def test_a_nested_break_has_its_call_path(answer, marker):
    path = [step["line"] for step in at(answer, "breaks", marker)["path"]]
    assert path == [marked(PROGRAM, step) for step in ("nested call", "outer", "middle")]


def test_a_nested_break_is_counted_for_each_frame(answer):
    assert at(answer, "breaks", "nested")["count"] == 3


def test_the_thing_called_is_named(answer):
    assert "time.sleep" in at(answer, "breaks", "unsupported")["cause"]
    assert "opaque," in at(answer, "breaks", "disabled")["cause"]


def test_the_remedy_names_the_tensor_and_its_dimension(answer):
    assert "mark_dynamic(x, 0)" in at(answer, "recompiles", "shape")["remedy"]


def test_what_kept_dynamo_from_resuming(answer):
    assert at(answer, "breaks", "loop")["obstacle"] == "loop"
    assert at(answer, "breaks", "with")["obstacle"] == "context_manager"


def test_a_shape_that_changes_later_frames_too_is_one_cause(answer):
    found = at(answer, "recompiles", "cascade")
    after = marked(PROGRAM, "cascade break")
    assert (found["count"], found["functions"]) == (2, ["cascade", f"cascade (after line {after})"])


def test_successive_values_are_one_cause(answer):
    assert at(answer, "recompiles", "attribute")["values"] == ["2", "3", "5"]


def test_the_recompile_limit_comes_first(answer):
    first, *others = answer["recompiles"]
    assert first["limits"] == ["limit: recompile_limit = 2"]
    assert not any(other["hit_limit"] for other in others)


def test_skipped_frames(answer):
    assert {skip["function"]: skip["kind"] for skip in answer["skips"] if "__" not in skip["function"]} == {
        "loop": "graph_break",
        "in_try": "graph_break",
        "in_with": "graph_break",
        "limit": "recompile_limit",
        "failing": "error",
        "counted": "dispatch_mode",
        "no_tensors": "no_operators",
    }


def test_compiler_errors(answer):
    raised, suppressed = answer["errors"]
    assert raised == at(answer, "errors", "fullgraph")
    assert (raised["type"], raised["suppressed"]) == ("Unsupported", False)
    assert suppressed == at(answer, "errors", "failing")
    assert suppressed["suppressed"]
    assert "no code for this graph" in suppressed["message"]


def test_a_crowded_report_fits_the_screen_and_all_shows_the_rest(run):
    assert len(command("why", run[0]).out.splitlines()) <= 60
    everything = command("why", run[0], "--all").out
    for marker in BREAKS.keys() - {"fullgraph"} | RECOMPILES.keys():
        assert len(re.findall(rf"^  causes.py:{marked(PROGRAM, marker)} ", everything, re.M)) == 1, marker


def test_a_line_that_broke_or_ran_eagerly(run):
    text = command("why", run[0], f"causes.py:{marked(PROGRAM, 'loop')}").out
    assert "call to print" in text
    assert "ran eagerly in loop" in text
    assert "No graph has a node from this line" in text


@pytest.mark.models
def test_gpt2_generate_fits_the_screen_and_agrees_with_torchs_logs(tmp_path):
    pytest.importorskip("transformers")
    pytest.importorskip("torch")
    log = run_program("generate.py", tmp_path, TORCH_LOGS="graph_breaks,recompiles")
    assert len(command("why", tmp_path).out.splitlines()) <= 60
    answer = command("why", tmp_path, "--json").json
    breaks = re.findall(r"\[__graph_breaks\] Graph break( in user code| \(user stack|: skip)", log)
    assert answer["totals"]["break_reports"] == len(breaks) > len(answer["breaks"]) > 0
    assert answer["totals"]["recompiles"] == log.count("Recompiling function") > len(answer["recompiles"]) > 0
    assert all(group["kind"] != "other" for group in answer["recompiles"])
