"""`dynascope run`: captures a program that knows nothing of dynascope."""

from __future__ import annotations

import argparse
import multiprocessing.spawn
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dynascope._alias import alias_depyf
from dynascope.cli import _program, _startup
from dynascope.cli._capture import Main
from dynascope.cli._program import parse as parse
from dynascope.cli._run_options import capture_options, for_children
from dynascope.cli._run_options import configure as configure
from dynascope.torch_internals.presence import needs_torch


def run(args: argparse.Namespace) -> int:
    folder = Path(os.path.abspath(args.output))  # The program may change directory.
    lacks_triton = args.triton_on_cpu and find_spec("triton") is None
    if problem := "--triton-on-cpu needs Triton: pip install triton" if lacks_triton else _obstacle(folder):
        print(f"dynascope: {problem}", file=sys.stderr)
        return 2
    alias_depyf()
    origin = _startup.new_origin()
    _pass_to_children(args, origin)
    capture = Main(folder, capture_options(args, origin.partition(" ")[0]))
    try:
        _program.execute(args.program)
    except SystemExit:
        raise
    except BaseException as error:
        capture.note(error)
        _program.report_uncaught(error)
        if isinstance(error, KeyboardInterrupt):
            sys.excepthook = lambda *_: None  # Python must see it, to end by the signal, but not print it.
            raise
        return 1
    finally:
        capture.end_with_the_program()
    return 0


def _obstacle(folder: Path) -> str:
    """What would stop the capture, found before the program has spent any time."""
    if find_spec("torch") is None:
        return needs_torch("capturing torch.compile")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        return f"cannot write the dump to {folder}: {cause}"
    return ""


def _pass_to_children(args: argparse.Namespace, origin: str) -> None:
    os.environ.update({_startup.OPTIONS: for_children(args), _startup.ORIGIN: origin})
    _startup.follow_forks()
    prepare = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**prepare(name), "dynascope": _StartWhenUnpickled()}

    # Python reads no .pth file from a folder that is only on PYTHONPATH.
    multiprocessing.spawn.get_preparation_data = get_preparation_data


class _StartWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return _startup.start, ()
