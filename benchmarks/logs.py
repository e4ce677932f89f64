"""`why` and `import` on a large TORCH_TRACE log, against tlparse, and on a log a tenth as long.

The log is that of a real job, repeated with fresh frame ids. Times are processor time, of all threads.
"""

from __future__ import annotations

import cProfile
import math
import os
import pstats
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import Row, Unavailable, in_new_process

LARGE_BYTES = 200 * 10**6
ROUNDS = 3
_FRAME_ID = re.compile(rb'(?<="frame_id": )\d+')


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def job() -> None:
    """Train a small GPT-2 on Inductor at two lengths, with a graph break."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=256, use_cache=False))

    @torch.compile
    def step(tokens: torch.Tensor) -> torch.Tensor:
        loss = model(tokens).logits.logsumexp(-1).mean()
        return loss * 2 if loss > 0 else loss

    for length in (8, 12):
        step(torch.zeros(2, length, dtype=torch.long)).backward()


def repeat(seed: bytes, copies: int, path: Path) -> Path:
    frames = max(map(int, _FRAME_ID.findall(seed))) + 1
    with open(path, "wb") as file:
        for copy in range(copies):
            file.write(
                _FRAME_ID.sub(lambda found, first=copy * frames: b"%d" % (int(found[0]) + first), seed)
            )
    return path


def least_costs(commands: Sequence[Sequence[object]], output: Path) -> list[Cost]:
    """The commands take turns, so that a busy spell of the machine falls on all."""
    costs: list[list[Cost]] = [[] for _ in commands]
    for _ in range(ROUNDS):
        for command, found in zip(commands, costs, strict=True):
            shutil.rmtree(output, ignore_errors=True)
            found.append(Cost(*in_new_process(cost_of, list(map(str, command)))))
    return [Cost(*map(min, zip(*found, strict=True))) for found in costs]


def cost_of(command: list[str]) -> Cost:
    """From a small process: a child's peak memory starts at its parent's."""
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return Cost(
        usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    )


def where_time_goes(*words: str) -> str:
    """The largest shares under the profiler, by the file or the built-in function that spends them."""
    from dynascope.cli import main

    with cProfile.Profile() as profile, redirect_stdout(StringIO()):
        main(words)
    shares: Counter[str] = Counter()
    for (file, _, name), (_, _, own, _, _) in pstats.Stats(profile).stats.items():
        builtin = re.sub(r"<(built-in )?method '?|'? of .*|>", "", name)
        shares[builtin if file == "~" else "/".join(Path(file).parts[-2:])] += own
    return ", ".join(f"{name} {own / shares.total():.0%}" for name, own in shares.most_common(6))


def against_tlparse() -> Iterator[Row]:
    tlparse = shutil.which(
        "tlparse", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    )
    if tlparse is None:
        raise Unavailable("pip install tlparse")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_new_process(
            job, env={"TORCH_TRACE": str(folder / "seed"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
        )
        seed = max((folder / "seed").iterdir(), key=os.path.getsize).read_bytes()
        yield from measure(seed, tlparse, folder)


def measure(seed: bytes, tlparse: str, folder: Path) -> Iterator[Row]:
    copies = max(round(LARGE_BYTES / 10 / len(seed)), 1)
    small = repeat(seed, copies, folder / "small.log")
    large = repeat(seed, 10 * copies, folder / "large.log")
    output, ours = folder / "out", [sys.executable, "-m", "dynascope"]
    theirs = [tlparse, large, "--no-browser", "-o", output]
    log = f"a {large.stat().st_size / 1e6:.0f} MB log"
    for words, peer, flags, target in (
        (["why"], "tlparse --plain-text", ["--plain-text"], 3),
        (["import", "-o", str(output)], "tlparse", [], 2),
    ):
        commands = [[*ours, *words, large], [*theirs, *flags], [*ours, *words, small]]
        mine, other, tenth = least_costs(commands, output)
        detail = f"{mine.seconds:.2f} s and {other.seconds:.2f} s"
        if other.seconds < target * mine.seconds:
            detail += f"; the time goes to {in_new_process(where_time_goes, *words, str(large))}"
        yield Row(
            f"Speed of `{words[0]}` on {log}, against `{peer}`",
            other.seconds / mine.seconds,
            detail,
            at_least=target,
        )
        sizes = f"{mine.mebibytes:.0f} MiB and {other.mebibytes:.0f} MiB"
        yield Row(
            "Its peak memory, against the same",
            mine.mebibytes / other.mebibytes,
            sizes,
            at_most=1 / 3 if flags else math.inf,
        )
        times = f"{mine.seconds:.2f} s and {tenth.seconds:.2f} s"
        yield Row(
            "Its time, against that for a tenth of the log", mine.seconds / tenth.seconds, times, at_most=12
        )
