import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from dynascope.cli import main


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs `dynascope decompile` in the test's folder, after writing `files` there."""
    monkeypatch.chdir(tmp_path)

    def run(*words, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        try:
            status = main(["decompile", *map(str, words)])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture(params=[f"3.{minor}" for minor in range(10, 16) if minor != sys.version_info.minor])
def other_python(request):
    """An interpreter of each other version, from the folders that DYNASCOPE_TEST_PYTHONS lists."""
    path = shutil.which(f"python{request.param}", path=os.environ.get("DYNASCOPE_TEST_PYTHONS", ""))
    if path is None:
        pytest.skip(f"needs Python {request.param} in DYNASCOPE_TEST_PYTHONS")
    return path
