"""The user's strings and globals come through as they are, and secrets do not come through."""

import base64
import gzip
import os
import re

import pytest

import dynascope
from dynascope.cli import main

torch = pytest.importorskip("torch")

stats_20240101_c3 = torch.ones(2)


def labelled(x, run):
    return x + stats_20240101_c3 + len(run), run + "!"


@pytest.mark.parametrize(
    "run",
    ["exp_20240101_c1", "<model at 0x7f0012345678>", "__compiled_fn_9_12345678_1234_1234_1234_123456789abc"],
)
def test_text_that_looks_like_torchs_is_left_alone(capture, run):
    names = set(globals())
    with capture() as dump:
        torch.compile(labelled, backend="eager")(torch.ones(2), run)
    assert f"L['run'] == {run!r}" in [guard.code for guard in dump.recording.compilations[0].guards]
    text = dump.text("__transformed_code*.py")
    assert f"{run}!" in text and "stats_20240101_c3" in text
    assert [name for name in set(globals()) - names if not name.startswith("__")] == []


def authorised(x, header):
    token = os.environ["SERVICE_TOKEN"]
    x = x + len(header)
    print(token, file=open(os.devnull, "w"))  # noqa: SIM115
    return x, "Bearer " + token


def test_a_secret_is_in_no_file_page_or_answer(capture, monkeypatch, capsys):
    tokens = [f"sk-{letter * 2}" + f"{letter}1Xy" * 40 for letter in "ab"]
    compiled = torch.compile(authorised, backend="eager")
    with capture(log=True, log_bytecode=True) as run:
        for token in tokens:
            monkeypatch.setenv("SERVICE_TOKEN", token)
            assert compiled(torch.ones(2), token)[1] == f"Bearer {token}"
    main(["why", str(run.root), "--all"])
    texts = [str(capsys.readouterr()), str(dynascope.why(compiled, torch.ones(2), tokens[1] + "!"))]
    texts += [path.read_bytes().decode("latin-1") for path in run.root.rglob("*") if path.is_file()]
    packed = re.findall(r"H4sI[A-Za-z0-9+/=]{100,}", run.text("index.html"))
    texts += [gzip.decompress(base64.b64decode(blob)).decode() for blob in packed]
    assert packed and [text[:200] for text in texts if any(token[:30] in text for token in tokens)] == []
    assert "is masked in this dump" in texts[0] and "SERVICE_TOKEN" in run.recording.notes[0]
