"""CI fails, instead of skipping, when a tool that tests need is missing."""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = {
    "test_module.py": "import pytest\npytest.importorskip('no_such_package')\ndef test(): pass",
    "test_functions.py": """import pytest
@pytest.mark.skipif(True, reason="needs gdb")
def test_tool(): pass
def test_version(): pytest.skip("this torch has no such thing")
def test_torch(): pytest.importorskip("torch")
""",
}


@pytest.mark.parametrize(
    ("options", "status", "summary"), [([], 0, "4 skipped"), (["--require-tools"], 1, "2 skipped, 2 errors")]
)
def test_only_a_missing_tool_fails(options, status, summary, tmp_path, monkeypatch):
    for name, text in TESTS.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-pmissing_tools",
        "--without-torch",
        "--continue-on-collection-errors",
    ]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert summary in done.stdout
