"""A graph that crashes the compiler is cut down to a script that needs only torch."""

import subprocess
import sys

import pytest

from dynascope.cli import main
from dynascope.recording import load

torch = pytest.importorskip("torch")


def network(x, weight):
    for _ in range(2):
        x = (x @ weight).view(2, -1).t().reshape(4, 4)
    first, second = x.chunk(2)
    return first.relu() @ second.t()


def test_a_crash_is_cut_down_to_its_operator(capture, capsys):
    with (
        capture() as run,
        torch._inductor.config.patch({"cpp.inject_relu_bug_TESTING_ONLY": "compile_error"}),
        pytest.raises(Exception, match="compile error"),
    ):
        torch.compile(network)(torch.randn(4, 4), torch.randn(4, 4))
    main(["why", str(run.root)])
    assert "dynascope minify" in capsys.readouterr().out
    done = subprocess.run(
        [sys.executable, "-m", "dynascope", "minify", run.root], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "needs 1 of 14 operators" in done.stdout
    (error,) = load(run.root).recording.errors
    script = run.text(error.reproducer)
    assert ".relu()" in script and "@" not in script.partition("def crashes")[2] and "dynascope" not in script
    alone = subprocess.run(
        [sys.executable, "-I", run.root / error.reproducer], capture_output=True, text=True
    )
    assert error.type in alone.stderr
    main(["why", str(run.root)])
    assert f"reproduce: {error.reproducer}" in capsys.readouterr().out


def test_a_crash_in_the_users_own_backend_is_refused(capture, capsys):
    def broken(gm, inputs):
        raise KeyError("oops")

    with capture() as run, pytest.raises(Exception, match="oops"):
        torch.compile(network, backend=broken)(torch.randn(4, 4), torch.randn(4, 4))
    assert main(["minify", str(run.root)]) == 1
    assert "the backend broken is not torch's own" in capsys.readouterr().err


def test_a_dump_without_a_crash(capture, capsys):
    with capture() as run:
        torch.compile(network, backend="eager")(torch.randn(4, 4), torch.randn(4, 4))
    assert main(["minify", str(run.root)]) == 2
    assert "did not crash" in capsys.readouterr().err


@pytest.mark.parametrize("needed", [{0}, {3, 4}, {0, 9, 22}, set(range(23))])
def test_the_search_keeps_just_what_is_needed(needed):
    from dynascope.minifier.search import fewest

    assert set(fewest(range(23), lambda part: needed <= set(part))) == needed
