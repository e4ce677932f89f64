"""`dynascope try`: finds out which settings remove a program's graph breaks and recompiles."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from dynascope.cli import _program
from dynascope.cli._answers import print_json, trouble, warn
from dynascope.cli._numbers import positive
from dynascope.text.terminal import show
from dynascope.torch_internals.presence import needs_torch
from dynascope.trials.model import Plan
from dynascope.trials.search import CannotTryError, Search
from dynascope.trials.text import report

_OUTPUT_LINES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.epilog = (
        "All that follows SCRIPT or MODULE goes to the program, which is run several times. "
        "Exit status: 0, 1 if the program still fails, 2 for trouble."
    )
    add = parser.add_argument
    add("--calls", metavar="N", type=positive, help="end each run after N calls of compiled code")
    add("--timeout", metavar="SECONDS", type=positive, help="stop a run that takes longer")
    add("--json", action="store_true", help="print the whole answer as JSON")
    parser.set_defaults(command="try")


parse = _program.parse


def run(args: argparse.Namespace) -> int:
    if find_spec("torch") is None:
        return trouble(args, needs_torch("trying settings"))
    if os.environ.get("WORLD_SIZE", "1") != "1":
        return trouble(args, "ranks would choose their trials apart and hang: run it as one process")
    program = args.program
    notice = f"this runs {shlex.join(program.words())} several times, with its output hidden."
    warn(args, [f"{notice} Whatever the program writes or sends, it does each time."])
    plan = Plan(program.target, program.is_module, program.arguments, calls=args.calls)
    # A trial has a session of its own, so only we can end it.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    try:
        with tempfile.TemporaryDirectory(prefix="dynascope-try-", ignore_cleanup_errors=True) as folder:
            outcome = Search(plan, Path(folder), args.timeout, lambda text: warn(args, [text])).run()
    except CannotTryError as error:
        if error.output:
            show([["  ", line] for line in error.output.splitlines()[-_OUTPUT_LINES:]], sys.stderr)
        return trouble(args, str(error))
    except KeyboardInterrupt:
        warn(args, ["interrupted"])
        return 128 + signal.SIGINT
    if args.json:
        print_json(outcome)
    else:
        show(report(outcome))
    return 1 if outcome.after and outcome.after.failure else 0
