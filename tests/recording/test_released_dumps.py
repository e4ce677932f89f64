"""A dump of each released format opens whole, and gives the answers that its own release gave."""

import json
import re
import shutil
from pathlib import Path

import pytest

from dynascope.cli import main
from dynascope.recording import Writer, load
from dynascope.recording.codec import encode


@pytest.fixture(params=sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name)
def released(request, tmp_path):
    """Holds `dump`, and in `why.json` what that release's `why --json` said of it."""
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def lacks(new, old, path=""):
    """The places in `old` whose key or value `new` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lacks(new.get(key), old[key], f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for pair in zip(new, old, strict=True) for place in lacks(*pair, f"{path}[]")]
    return [] if new == old else [path]


def test_every_field_and_file_is_read(released):
    dump = load(released / "dump")
    assert (dump.problems, dump.damaged) == ([], False)
    manifest = json.loads((released / "dump/manifest.json").read_text())
    del manifest["format"]
    lists = []
    data = encode(dump.recording, lambda record, field, items: lists.append(items), defaults=True)
    stored = [
        released / "dump" / path
        for path in re.findall(r'(?<!"path": )"(details/[^"]+)"', json.dumps(manifest))
    ]
    assert len(lacks(data, manifest)) == len(stored)  # Only the paths that stand for those lists.
    assert sum(map(len, lists)) == sum(len(json.loads(path.read_text())["items"]) for path in stored)


def test_why_keeps_its_keys_and_facts(released, capsys):
    assert main(["why", str(released / "dump"), "--json"]) == 0
    changed = lacks(json.loads(capsys.readouterr().out), json.loads((released / "why.json").read_text()))
    assert [place for place in changed if not place.endswith((".remedy", ".cause"))] == []


def test_it_gets_a_page_and_equals_itself(released):
    dump = str(released / "dump")
    assert main(["report", dump]) == main(["why", dump, "train.py:7"]) == main(["diff", dump, dump]) == 0
    assert (released / "dump/index.html").exists()


def test_saving_it_again_loses_nothing(released):
    before = load(released / "dump").recording
    Writer(released / "dump", load(released / "dump").recording).save()
    after = load(released / "dump")
    assert after.problems == []
    assert (after.recording.graphs, after.recording.compilations) == (before.graphs, before.compilations)
    listed = {file.path for file in after.recording.files if file.kind == "details"}
    assert listed == {f"details/{path.name}" for path in (released / "dump/details").iterdir()}
