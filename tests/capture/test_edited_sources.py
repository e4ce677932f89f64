"""A dump quotes the source that was compiled, although the file is edited as the process runs."""

import runpy

import pytest

import dynascope
from dynascope.recording import load

FIRST = "def f(x):\n    return x.sin()\n"
SECOND = "def f(x):\n    y = x.cos()\n    return y + 1\n"


@pytest.fixture
def module(tmp_path):
    (tmp_path / "model.py").write_text(FIRST)
    return tmp_path / "model.py"


def loaded(module):
    return runpy.run_path(str(module))["f"]


def captured(torch, function, folder, size=2):
    with dynascope.prepare_debug(folder):
        torch.compile(function, backend="eager", dynamic=False)(torch.ones(size))
    return load(folder)


@pytest.mark.parametrize("folder", ["first", "second"])
def test_after_a_reload(torch, module, tmp_path, folder):
    captured(torch, loaded(module), tmp_path / "first")
    module.write_text(SECOND)
    dump = captured(torch, loaded(module), tmp_path / folder)
    assert dump.source_lines(str(module)) == SECOND.splitlines()
    assert SECOND in dump.read_text(dump.recording.functions[-1].full_code)
    assert any("changed during the run" in note for note in dump.recording.notes) == (folder == "first")


def test_without_a_reload(torch, module, tmp_path):
    function = loaded(module)
    captured(torch, function, tmp_path / "dump")
    module.write_text(SECOND)
    dump = captured(torch, function, tmp_path / "dump", size=3)
    assert dump.source_lines(str(module)) == FIRST.splitlines()
    assert FIRST in dump.read_text(dump.recording.functions[0].full_code)
    assert "changed during the run" in dump.recording.notes[0]
