"""The options of `dynascope run`, on a command line and in DYNASCOPE_RUN."""

from __future__ import annotations

import argparse
import shlex
from typing import NoReturn

from dynascope.capture.options import Options
from dynascope.cli._numbers import positive, spans
from dynascope.torch_internals.hooks import STAGES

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


def capture_options(args: argparse.Namespace, run: str) -> Options:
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


def from_words(words: str) -> argparse.Namespace:
    """Raises ValueError if they are wrong."""
    parser = _Quiet(allow_abbrev=False, add_help=False)
    configure(parser)
    return parser.parse_args([] if words == "1" else shlex.split(words))


def for_children(args: argparse.Namespace) -> str:
    """Without the pauses, since a child has no terminal to pause at."""
    flags = ("log", "passes", "profile", "numerics", "use_cache", "debug_kernels", "triton_on_cpu")
    words = [
        f"--output={args.output}",
        *(f"--{flag.replace('_', '-')}" for flag in flags if getattr(args, flag)),
    ]
    words += [f"--numerics-calls={args.numerics_calls}"] * bool(args.numerics_calls)
    words += [f"--ranks={','.join(f'{span[0]}-{span[-1]}' for span in args.ranks)}"] * bool(args.ranks)
    return shlex.join(words)


class _Quiet(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)
