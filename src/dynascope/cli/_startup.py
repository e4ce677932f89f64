"""Captures every Python process that has DYNASCOPE_RUN in its environment. dynascope.pth calls `start`.

Most such processes never compile, so this imports next to nothing until one loads torch's compiler.
"""

from __future__ import annotations

import os
import sys

from dynascope._alias import alias_depyf
from dynascope.cli._trigger import WhenCompilerLoads

OPTIONS = "DYNASCOPE_RUN"  # As `dynascope run` takes them.
ORIGIN = "DYNASCOPE_ORIGIN"  # A name for the run, and the directory that its first process started in.

_triggers: list[WhenCompilerLoads] = []


def start() -> None:
    if os.environ.get(OPTIONS, "0") in ("", "0") or _triggers:
        return
    if ORIGIN not in os.environ:
        os.environ[ORIGIN] = new_origin()
    alias_depyf()
    follow_forks()
    _wait()


def stop() -> None:
    """For dynascope's own commands, which are no part of the user's job."""
    _stop_waiting()
    for name in (OPTIONS, ORIGIN):
        os.environ.pop(name, None)


def new_origin() -> str:
    return f"{os.urandom(8).hex()} {os.getcwd()}"


def follow_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_wait_again)


def _wait() -> None:
    options, origin = os.environ.get(OPTIONS, ""), os.environ.get(ORIGIN, "")
    if options and origin:
        _triggers.append(WhenCompilerLoads(lambda: _begin(options, origin)))


def _stop_waiting() -> None:
    while _triggers:
        _triggers.pop().cancel()


def _wait_again() -> None:
    _stop_waiting()
    _wait()


def _begin(options: str, origin: str) -> None:
    try:
        from pathlib import Path

        from dynascope.cli._capture import Child
        from dynascope.cli._run_options import capture_options, from_words

        args, (run, _, directory) = from_words(options), origin.partition(" ")
        Child(Path(os.path.abspath(os.path.join(directory, args.output))), capture_options(args, run))
    except Exception as error:  # This runs inside one of the program's imports.
        print(f"dynascope: the program runs without capture: {OPTIONS}: {error}", file=sys.stderr)
