"""Observing never changes the program: each of `programs.py` sees the same with and without capture."""

import functools
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dynascope.recording import load

pytest.importorskip("torch")
if not hasattr(os, "fork"):
    pytest.skip("this system cannot fork", allow_module_level=True)

from unchanged.observing import IN_THE_DUMP
from unchanged.programs import PROGRAMS

# The options of `prepare_debug`, and whether torch's logs and trace are on.
CAPTURES = {
    "capture": ({}, True),
    "numerics": ({"numerics": True, "profile": True}, True),
    "unlogged": (
        {"numerics": True, "clean_wild_fx_code": False, "log_bytecode": True, "passes": True},
        False,
    ),
}


@pytest.fixture(scope="module")
def observe(tmp_path_factory):
    root = tmp_path_factory.mktemp("unchanged")
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command, errors = [sys.executable, "-m", "unchanged.server"], root / "stderr"
    with errors.open("w") as log, subprocess.Popen(command, cwd=root, env=env, stderr=log, **pipes) as server:

        @functools.cache
        def observe(name, capture, is_logged):
            folder = tmp_path_factory.mktemp("run")
            request = [name, capture and CAPTURES[capture][0], is_logged, str(folder)]
            print(json.dumps(request), file=server.stdin, flush=True)
            assert server.stdout.readline() == "0\n", errors.read_text("utf-8")[-5000:]
            return folder, json.loads((folder / "seen.json").read_text("utf-8"))

        yield observe


def differences(plain, captured, path=""):
    if isinstance(plain, dict) and isinstance(captured, dict):
        for key in {**plain, **captured}:
            yield from differences(plain.get(key), captured.get(key), f"{path}/{key}")
    elif isinstance(plain, list) and isinstance(captured, list):
        pairs = enumerate(itertools.zip_longest(plain, captured))
        # After the first, the lists may be out of step.
        yield from next(filter(None, (list(differences(*pair, f"{path}/{i}")) for i, pair in pairs)), ())
    elif plain != captured and captured != IN_THE_DUMP:
        yield f"{path}: {plain!r:.500} without capture, {captured!r:.500} with it"


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_cannot_tell(observe, name, capture):
    is_logged = CAPTURES[capture][1]
    _, plain = observe(name, None, is_logged)
    folder, captured = observe(name, capture, is_logged)
    if found := list(differences(plain, captured)):
        pytest.fail("\n".join(found))
    assert ("exception" in plain) == ("exception" in name or "forbidden" in name), plain.get("exception")
    assert bool(plain["trace"]) == is_logged
    recording = load(folder / "dump", details=False).recording
    assert recording.compilations
    assert recording.faults == []
