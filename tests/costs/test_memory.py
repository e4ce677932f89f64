import json

import pytest

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402

SIZE = 64 * 64 * 4


def block(x, w):
    hidden = (x @ w).tanh()
    turned = hidden.t()
    return (turned @ hidden).sigmoid()


def plain(x, w):
    return block(x, w).sum()


def checkpointed(x, w):
    return checkpoint(block, x, w, use_reentrant=False).sum()


def run_step(function, backend="aot_eager", **options):
    x, w = torch.randn(64, 64), torch.nn.Parameter(torch.randn(64, 64))
    torch.compile(function, backend=backend, **options)(x, w).backward()


def lines(run, kind):
    (memory,) = [each for each in run.recording.graphs[0].memory if each.kind == kind]
    return memory, {run.dump.source_line(held.location): held.bytes for held in memory.lines}


@pytest.mark.parametrize("dynamic", [False, True])
def test_shared_storage_counts_once_and_inputs_apart(capture, say, dynamic):
    with capture() as run:
        run_step(plain, dynamic=dynamic)
    memory, saved = lines(run, "saved")
    assert saved == {"hidden = (x @ w).tanh()": SIZE, "return (turned @ hidden).sigmoid()": SIZE}
    assert (memory.bytes, memory.input_bytes) == (2 * SIZE, SIZE)
    text = say("why", run.root, f"test_memory.py:{block.__code__.co_firstlineno + 1}")[1]
    assert "saved for backward: 16.0 KiB: tanh float32[64, 64] (of 32.0 KiB)" in text
    assert "Saved for backward" not in say("why", run.root)[1]


def test_checkpointing_shows_as_recomputed_and_in_diff(capture, say):
    def step(x, w):
        return (checkpointed if saves_memory else plain)(x, w)

    runs = []
    for saves_memory in (False, True):  # noqa: B007
        with capture() as run:
            run_step(step)
        runs.append(run)
    assert lines(runs[1], "saved")[0].bytes == 0
    assert lines(runs[1], "recomputed")[1]["hidden = (x @ w).tanh()"] == 2 * SIZE
    differences = json.loads(say("diff", runs[0].root, runs[1].root, "--json")[1])["differences"]
    assert [each["message"] for each in differences if each["stage"] == "memory"] == [
        "saved for backward: 32.0 KiB -> 0 bytes",
        "recomputed in backward: 0 bytes -> 64.0 KiB",
    ]


def test_the_peak_of_inductors_code(capture):
    def chain(x, w):
        wide = x @ torch.cat([w, w], 1)
        narrow = wide @ wide.t()
        return narrow @ w

    with capture() as run:
        torch.compile(chain)(torch.randn(64, 64), torch.randn(64, 64))
    memory, alive = lines(run, "peak")
    assert (memory.bytes, memory.kernel) == (4 * SIZE, "extern_kernels.mm")
    assert alive == {"wide = x @ torch.cat([w, w], 1)": 4 * SIZE}
