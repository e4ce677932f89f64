"""What the benchmarks share."""

from __future__ import annotations

import gc
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


class Unavailable(Exception):
    """This machine lacks something that a benchmark needs."""


@dataclass(frozen=True)
class Row:
    measure: str
    value: float
    detail: str
    at_most: float = math.inf
    at_least: float = -math.inf
    unit: str = "x"

    @property
    def reached(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    @property
    def target(self) -> str:
        if self.at_least > -math.inf and self.at_most < math.inf:
            return f"{self.at_least:g}{self.unit} to {self.at_most:g}{self.unit}"
        if self.at_most < math.inf:
            return f"at most {self.at_most:g}{self.unit}"
        return f"at least {self.at_least:g}{self.unit}" if self.at_least > -math.inf else ""


def fastest(
    *actions: Callable[[], object], rounds: int = 5, clock: Callable[[], float] = time.process_time
) -> list[float]:
    """Each action's least time. They take turns, so that a busy spell of the machine falls on all."""
    best = [math.inf] * len(actions)
    for _ in range(rounds):
        for index, action in enumerate(actions):
            gc.collect()
            started = clock()
            action()
            best[index] = min(best[index], clock() - started)
    return best


def in_new_process(function: Callable[..., Any], *args: object, env: dict[str, str] | None = None) -> Any:
    """Call a module's function in a fresh interpreter. Arguments and result are plain data."""
    program = (
        f"import json, {function.__module__} as module\n"
        f"print('\\n' + json.dumps(module.{function.__name__}(*{args!r})))"
    )
    run = subprocess.run(
        [sys.executable, "-c", program],
        cwd=ROOT,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
    )
    if run.returncode != 0:
        raise RuntimeError(f"{function.__name__} failed:\n{run.stderr}")
    return json.loads(run.stdout.splitlines()[-1])
