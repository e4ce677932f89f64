import pytest

from dynascope.cli import main


@pytest.fixture
def say(capsys):
    """Runs a command, and gives its exit status and what it printed."""

    def run(*words):
        capsys.readouterr()
        status = main(list(map(str, words)))
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
