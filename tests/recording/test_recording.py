"""The recording survives a trip to disk, and the loader survives whatever happened to it there."""

import dataclasses
import json
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dynascope.recording import DumpError, Location, Recording, Writer, load, load_all, model
from dynascope.recording.model import Compilation, Function, Graph, Guard, Node, SourceFile, Stage

PLACE = Location("/home/é/model.py", 2, "f")


def write_dump(root, **fields):
    root.mkdir(parents=True, exist_ok=True)
    recording = Recording(torch_version="2.8.0", complete=True, **fields)
    writer = Writer(root, recording)
    copy = writer.write("sources/modèle.0.txt", "def f(x):\n    return x + 1\n", "source")
    recording.sources.append(SourceFile(PLACE.file, copy.path))
    recording.functions += [Function("f_0", "f", PLACE), Function("g_0", "g")]
    guards = [Guard("L['n'] == 1", "EQUALS_MATCH", "L['n']", PLACE)]
    recording.compilations.append(Compilation("0/0", "f_0", guards=guards, seconds={"dynamo": 0.5}))
    stage = Stage("captured", file=writer.write("graph.py", "x = 1\n", "captured").path)
    stage.nodes.append(Node("add", "call_function", stack=[PLACE]))
    recording.graphs.append(Graph("__compiled_fn_1", "0/0", stages=[stage]))
    writer.save()
    return recording


@pytest.fixture
def root(tmp_path):
    write_dump(tmp_path / "dump")
    return tmp_path / "dump"


def edit(root, change):
    data = json.loads((root / "manifest.json").read_text())
    change(data)
    (root / "manifest.json").write_text(json.dumps(data))


def test_what_was_written_is_read_back_after_zipping(tmp_path):
    written = write_dump(tmp_path / "dump")
    shutil.unpack_archive(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "dump"), tmp_path / "moved")
    dump = load(tmp_path / "moved")
    assert (dump.recording, dump.problems) == (written, [])
    assert dump.source_line(PLACE) == "return x + 1"


def test_file_names_respelt_by_macos_are_found(root):
    name = "modèle.0.txt"
    (root / "sources" / name).rename(root / "sources" / unicodedata.normalize("NFD", name))
    assert load(root).source_line(PLACE) == "return x + 1"


def test_the_manual_documents_every_field():
    rows = (Path(__file__).parents[2] / "docs" / "dump-format.md").read_text("utf-8").split("\n")
    for record in filter(dataclasses.is_dataclass, vars(model).values()):
        (row,) = (row for row in rows if row.startswith(f"| `{record.__name__}` |"))
        assert [f.name for f in dataclasses.fields(record) if f"`{f.name}`" not in row] == [], record


def test_details_can_be_left_unread(root):
    assert load(root, details=False).recording.compilations[0].guards == []


def test_loading_imports_no_torch(root):
    code = "import sys, dynascope.recording as r; r.load(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, root], check=True)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (None, "has no manifest.json"),
        ("", "is empty"),
        ("{nonsense", "not valid JSON"),
        ("[1]", "no JSON object"),
        ('{"name": "a web app"}', "another program wrote"),
        pytest.param("[" * 500_000, "nested too deeply|not valid JSON", id="deep"),
    ],
)
def test_a_folder_that_is_no_dump_is_refused_with_the_cause(tmp_path, manifest, cause):
    if manifest is not None:
        (tmp_path / "manifest.json").write_text(manifest)
    with pytest.raises(DumpError, match=cause):
        load_all(tmp_path)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(DumpError, match="absent does not exist"):
        load(tmp_path / "absent")


def test_a_manifest_cut_anywhere_shows_the_records_before_the_cut(root):
    text = (root / "manifest.json").read_text()
    for end in range(text.index('"compilations"'), len(text) - 2, 7):
        (root / "manifest.json").write_text(text[:end])
        dump = load(root)
        assert [function.id for function in dump.recording.functions] == ["f_0", "g_0"]
        assert "truncated" in dump.problems[0]


def test_a_newer_format_is_shown_as_far_as_it_is_understood(root):
    edit(root, lambda data: data.update(format_version=99, novelty=[1]))
    dump = load(root)
    assert "format version 99" in dump.problems[0]
    assert dump.recording.functions[0].name == "f"


def test_a_damaged_record_costs_only_itself(root):
    edit(root, lambda data: data["functions"][0].update(name=7))
    dump = load(root)
    assert [function.id for function in dump.recording.functions] == ["g_0"]
    assert "Function.name should be str, not int" in dump.problems[0]


def test_a_missing_artifact_is_named(root):
    (root / "graph.py").unlink()
    dump = load(root)
    assert dump.read_text("graph.py") is None
    assert dump.problems == ["missing from the dump: graph.py"]


@pytest.mark.parametrize("path", ["../outside.txt", "/outside.txt", "a/../../outside.txt", "C:\\outside.txt"])
def test_paths_cannot_leave_the_dump(root, path):
    (root.parent / "outside.txt").write_text("private")
    edit(root, lambda data: data["graphs"][0]["stages"][0].update(file=path))
    dump = load(root)
    assert dump.recording.graphs[0].stages[0].file == ""
    assert "points outside the dump" in dump.problems[0]
    assert dump.read_text(path) is None


def test_links_cannot_leave_the_dump(root):
    (root.parent / "outside.txt").write_text("private")
    (root / "graph.py").unlink()
    (root / "graph.py").symlink_to(root.parent / "outside.txt")
    dump = load(root)
    assert dump.read_text("graph.py") is None
    assert "leads outside" in dump.problems[0]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["id", "name", "file", "line"]), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(["id", "function", "guards", "seconds", "transformed", "graphs"]), JSON)
def test_any_value_in_any_field_leaves_the_rest_readable(tmp_path, field, value):
    root = tmp_path / "dump"
    write_dump(root)
    edit(root, lambda data: data["compilations"][0].update({field: value}))
    assert load(root).recording.graphs[0].stages[0].nodes[0].stack == [PLACE]


def test_ranks_load_in_order_and_a_broken_one_is_named(tmp_path):
    for rank in (10, 2, 0):
        write_dump(tmp_path / f"rank_{rank}", rank=rank)
    (tmp_path / "rank_3").mkdir()
    dumps = load_all(tmp_path)
    assert [dump.recording.rank for dump in dumps] == [0, 2, 10]
    assert "rank_3" in dumps[0].problems[0]


def test_foreign_files_are_neither_overwritten_nor_cleared(tmp_path):
    theirs = {"manifest.json": '{"mine": 1}', "graph.py": "mine", "sources": "mine"}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    written = write_dump(tmp_path)
    dump = load(tmp_path)
    assert dump.recording == written
    assert dump.read_text(written.graphs[0].stages[0].file) == "x = 1\n"
    Writer(tmp_path, Recording()).clear()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == theirs


def test_a_loaded_dump_can_be_added_to_even_without_its_hidden_files(root):
    (root / ".dynascope-files").unlink()
    dump = load(root)
    writer = Writer(root, dump.recording)
    writer.write("index.html", '<meta content="dynascope">', "explorer")
    writer.save()
    assert load(root).recording == dump.recording
    assert not (root / "dynascope.manifest.json").exists()


def test_an_edit_of_a_dumped_file_outlives_the_dump(root, capsys):
    for edit in ("x = 2", "x = 3"):
        (root / "graph.py").write_text(edit)
        Writer(root, Recording()).clear()
        write_dump(root)
    kept = [(root / name).read_text() for name in ("graph.py", "edited/graph.py", "edited.1/graph.py")]
    assert kept == ["x = 1\n", "x = 2", "x = 3"]
    assert "edited.1" in capsys.readouterr().err

    (root / "graph.py").write_text("x = 4")
    Writer(root, load(root).recording).write("graph.py", "x = 5", "captured")
    assert (root / "edited.2/graph.py").read_text() == "x = 4"


def test_a_common_name_that_the_user_has_taken_since_is_theirs(root):
    Writer(root, load(root).recording).write("index.html", "<p>", "explorer")
    theirs = {"manifest.json": '{"mine": 1}', "index.html": "<h1>Mine</h1>"}
    for name, text in theirs.items():
        (root / name).write_text(text)
    assert Writer(root, Recording()).write("index.html", "<p>", "explorer").path == "index.1.html"
    Writer(root, Recording()).clear()
    assert write_dump(root) == load(root).recording
    assert {name: (root / name).read_text() for name in theirs} == theirs


def test_a_folder_that_is_only_named_like_a_rank_is_no_damage(root):
    (root / "rank_0").mkdir()
    (root / "rank_0/checkpoint.pt").write_text("weights")
    (dump,) = load_all(root)
    assert (dump.problems, dump.damaged) == ([], False)
