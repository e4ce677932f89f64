"""Runs the program in a fresh process, and reads what came of it."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from dynascope.analysis.diagnosis import Diagnosis, diagnose
from dynascope.recording import DumpError, load_all
from dynascope.trials import model
from dynascope.trials.model import Measurements, Plan
from dynascope.trials.settings import Setting, offers

_ENTRY = "dynascope.cli._trial"
_LOG_FILES = ("TORCH_TRACE", "TORCH_DTRACE", "TORCH_LOGS_OUT", "TORCH_COMPILE_DEBUG")
_TAIL = 4000


@dataclass
class Run:
    folder: Path
    seconds: float
    failure: str = ""  # Why it did not reach its end.
    timed_out: bool = False
    output: str = ""  # The end of what it printed.
    measured: Measurements = field(default_factory=Measurements)
    diagnosis: Diagnosis | None = None
    offers: list[Setting] = field(default_factory=list)


def launch(plan: Plan, folder: Path, timeout: float | None) -> Run:
    folder.mkdir()
    model.write(folder / model.PLAN, plan)
    start = time.monotonic()
    status = _wait(folder, timeout)
    run = Run(folder, time.monotonic() - start, timed_out=status is None)
    with (folder / model.OUTPUT).open("rb") as output:
        output.seek(max(output.seek(0, os.SEEK_END) - _TAIL, 0))
        run.output = output.read().decode(errors="replace")
    if status is None:
        run.failure = f"it was stopped after {timeout:.0f} s"
        return run
    try:
        run.measured = model.read(folder / model.MEASUREMENTS, Measurements)
    except (OSError, EOFError):
        run.failure = _ending(status) or "it left through os._exit() or exec, so nothing was measured"
        return run
    run.failure = run.measured.error or _ending(status)
    with suppress(DumpError):  # There is none if the program never loaded the compiler.
        run.diagnosis = diagnose(load_all(folder / model.DUMP, details=False))
        run.offers = offers(run.diagnosis, run.measured.options)
    return run


def _ending(status: int) -> str:
    if status < 0:
        return f"it was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}" if status else ""


def _wait(folder: Path, timeout: float | None) -> int | None:
    """The exit status, or None if time ran out. Whatever the program started ends with it."""
    environment = {name: value for name, value in os.environ.items() if name not in _LOG_FILES}
    environment.setdefault("PYTHONHASHSEED", "0")
    # With a cache of its own, no trial is quicker for coming later, and the user's cache stays as it is.
    environment |= {
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
        "TRITON_CACHE_DIR": str(folder / "cache" / "triton"),
        "PYTHONBREAKPOINT": "0",
    }
    with (folder / model.OUTPUT).open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", _ENTRY, str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            start_new_session=True,
        )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):  # Some leave the group.
                with suppress(psutil.Error):
                    child.kill()
        process.kill()
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
