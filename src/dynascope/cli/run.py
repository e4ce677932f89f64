"""`dynascope run`: captures a program that knows nothing of dynascope."""

from __future__ import annotations

import argparse
import multiprocessing.spawn
import os
import shlex
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from dynascope._alias import alias_depyf
from dynascope.capture.options import Options
from dynascope.cli import _program, _startup
from dynascope.cli._capture import Child, Main
from dynascope.cli._numbers import positive, spans
from dynascope.cli._program import parse as parse
from dynascope.torch_internals.hooks import STAGES
from dynascope.torch_internals.presence import needs_torch

DEFAULT_FOLDER = "dynascope_dump"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGS ...]"
    parser.epilog = "All that follows SCRIPT or MODULE goes to the program. The exit status is the program's."
    add = parser.add_argument
    add("-o", "--output", metavar="DIR", default=DEFAULT_FOLDER, help="the dump (default: %(default)s)")
    add("--debug", action="store_true", help="pause after each compilation, before its code first runs")
    add(
        "--break-at",
        metavar="STAGE",
        choices=list(STAGES),
        action="append",
        default=[],
        help="pause inside the compiler at one of: %(choices)s (may be repeated)",
    )
    add("--log", action="store_true", help="keep the compiler's debug logs in the dump")
    add("--passes", action="store_true", help="record what each of Inductor's passes changed")
    add("--profile", action="store_true", help="measure where the time of each compiled call goes")
    add("--numerics", action="store_true", help="check each compiled graph's results against eager")
    add(
        "--numerics-calls",
        metavar="N",
        type=positive,
        help=f"check the first N calls of each graph (default: {Options.numerics_calls}); implies --numerics",
    )
    add("--ranks", metavar="LIST", type=spans, default=(), help="capture only these, such as 0 or 0,4-7")
    caching = parser.add_mutually_exclusive_group().add_argument
    caching("--use-cache", action="store_true", help="let torch use its caches; a hit hides some stages")
    caching("--debug-kernels", action="store_true", help="build C++ kernels for gdb; interpret Triton's")
    caching("--triton-on-cpu", action="store_true", help="write and interpret Triton kernels for CPU tensors")


def _capture_options(args: argparse.Namespace, run: str) -> Options:
    return Options(
        log=args.log,
        use_cache=args.use_cache,
        debug_kernels=args.debug_kernels,
        triton_on_cpu=args.triton_on_cpu,
        ranks=args.ranks,
        run=run,
        passes=args.passes,
        profile=args.profile,
        numerics=args.numerics or args.numerics_calls is not None,
        numerics_calls=args.numerics_calls or Options.numerics_calls,
        break_at=tuple(args.break_at),
        pause_when_compiled=args.debug,
    )


def run(args: argparse.Namespace) -> int:
    folder = Path(os.path.abspath(args.output))  # The program may change directory.
    lacks_triton = args.triton_on_cpu and find_spec("triton") is None
    if problem := "--triton-on-cpu needs Triton: pip install triton" if lacks_triton else _obstacle(folder):
        print(f"dynascope: {problem}", file=sys.stderr)
        return 2
    alias_depyf()
    origin = _startup.new_origin()
    _pass_to_children(args, origin)
    capture = Main(folder, _capture_options(args, origin.partition(" ")[0]))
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


def capture_child(words: str, origin: str) -> None:
    """For a process that inherited its options. Raises ValueError if they are wrong."""
    parser = _Quiet(allow_abbrev=False, add_help=False)
    configure(parser)
    args = parser.parse_args([] if words == "1" else shlex.split(words))
    name, _, directory = origin.partition(" ")
    Child(Path(os.path.abspath(os.path.join(directory, args.output))), _capture_options(args, name))


class _Quiet(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _pass_to_children(args: argparse.Namespace, origin: str) -> None:
    """Without the pauses, since a child has no terminal to pause at."""
    flags = ("log", "passes", "profile", "numerics", "use_cache", "debug_kernels", "triton_on_cpu")
    words = [
        f"--output={args.output}",
        *(f"--{flag.replace('_', '-')}" for flag in flags if getattr(args, flag)),
    ]
    words += [f"--numerics-calls={args.numerics_calls}"] * bool(args.numerics_calls)
    words += [f"--ranks={','.join(f'{span[0]}-{span[-1]}' for span in args.ranks)}"] * bool(args.ranks)
    os.environ.update({_startup.OPTIONS: shlex.join(words), _startup.ORIGIN: origin})
    _startup.follow_forks()
    prepare = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**prepare(name), "dynascope": _StartWhenUnpickled()}

    # Python reads no .pth file from a folder that is only on PYTHONPATH.
    multiprocessing.spawn.get_preparation_data = get_preparation_data


class _StartWhenUnpickled:
    def __reduce__(self) -> tuple[Any, ...]:
        return _startup.start, ()
