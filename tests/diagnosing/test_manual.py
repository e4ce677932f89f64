"""docs/diagnosing.md: its examples print what it shows, its fixes work, and it names every JSON key."""

import functools
import linecache
import re
import runpy
from pathlib import Path

import pytest
from diagnosing.support import command, write_dump
from manual import FENCED, quotes, read

MANUAL = (Path(__file__).parents[2] / "docs" / "diagnosing.md").read_text("utf-8")
TRAINING, LIVE, DISPATCHER = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def run_example(path, source):
    """On the eager backend, which gives the same answers far sooner."""
    path.write_text(source.replace("torch.compile", "torch.compile_eagerly"))
    return runpy.run_path(str(path))


@pytest.fixture
def examples(torch, monkeypatch):
    def compile_eagerly(fn, **options):
        return torch.compile(fn, backend="eager", **options)

    monkeypatch.setattr(torch, "compile_eagerly", compile_eagerly, raising=False)


def test_the_verdict(examples, capture, tmp_path):
    with capture() as run:
        run_example(tmp_path / "train.py", TRAINING)
    lines = [re.sub(r"[\d.]+ s\)$", "", line) for line in command("why", run.root).out.splitlines()]
    assert len(lines) > 15
    assert [line for line in lines[:1] + lines[2:-1] if line not in MANUAL] == []


def test_the_live_question(examples, tmp_path, capsys):
    run_example(tmp_path / "scale.py", LIVE)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) >= 5
    assert [line for line in lines if line not in MANUAL] == []


def test_the_dispatcher(examples, torch, tmp_path):
    decoder, x = run_example(tmp_path / "decoder.py", DISPATCHER)["Decoder"](), torch.ones(1)
    assert [decoder(x, cache).item() for cache in (None, x * 3, None, x * 5)] == [2, 4, 2, 6]
    assert len(decoder.compiled_codes) == 2


def keys(value):
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from keys(item)


def test_every_json_key_is_documented(tmp_path):
    a, b = write_dump(tmp_path / "rank_0"), write_dump(tmp_path / "rank_1", operator="cos")
    documented = set(re.findall(r"\w+", MANUAL.partition("\n## JSON")[2]))
    for words in (["why", tmp_path, "--max-breaks", 1], ["why", a, "model.py:2"], ["diff", a, b]):
        assert set(keys(command(*words, "--json").json)) <= documented


def test_the_training_loop_is_fixed_as_the_manual_says(torch, capture, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    source, script, losses = read("examples/checkpointed.py"), tmp_path / "checkpointed.py", []
    for language, text in FENCED.findall(read("docs/fixing.md")):
        if language == "diff":
            old, new = (re.sub(rf"(?m)^\{sign}.*\n|^.", "", text) for sign in "+-")
            assert source.count(old) == 1
            source = source.replace(old, new)
            continue
        script.write_text(source, "utf-8")
        linecache.checkcache(str(script))
        torch.compiler.reset()
        with capture() as run:
            runpy.run_path(str(script))
        losses.append(capsys.readouterr().out)
        answer = command("why", run.root).out
        assert quotes(text.partition("$ dynascope why dump\n")[2], answer), answer
    assert losses == [losses[0]] * 3
