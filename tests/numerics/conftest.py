import linecache
import subprocess
import sys
import tempfile

import pytest


@pytest.fixture
def own_temporary_folder(torch, tmp_path, monkeypatch):
    """`compare` leaves its dump there."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture(scope="session")
def source_of():
    """The text of the line that a finding or kernel time names first."""
    return lambda record: linecache.getline(record.locations[0].file, record.locations[0].line).strip()


@pytest.fixture(scope="session")
def reproduce():
    """Runs a finding's script in a new process in which dynascope cannot be imported."""
    start = (
        "import runpy, sys; sys.modules['dynascope'] = None; sys.argv.pop(0); "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )

    def run(root, finding, *flags):
        command = [sys.executable, "-c", start, str(root / finding.reproducer), *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == ("FAULT" in result.stdout + result.stderr)
        return result

    return run
