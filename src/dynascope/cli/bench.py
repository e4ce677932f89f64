"""`dynascope bench`: time a dump's graphs and kernels, and add the results to the dump."""

from __future__ import annotations

import argparse
import os
import sys
from importlib import import_module
from importlib.util import find_spec

from dynascope.analysis.costs import LAUNCH_BOUND, spread
from dynascope.analysis.diagnosis import problems
from dynascope.analysis.parts import Part, as_parts
from dynascope.analysis.places import place_line
from dynascope.cli._amending import save, unwritable
from dynascope.cli._answers import add_output_flags, print_json, trouble, warn
from dynascope.cli._numbers import positive
from dynascope.recording import DumpError, Writer, load_all
from dynascope.recording.model import Benchmark
from dynascope.text.terminal import BLANK, Line, clip, counted, heading, short_time, show
from dynascope.torch_internals.presence import needs_torch

_MOST_KERNELS = 8
_MOST_LINES = 2


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="a dump that you trust; of several ranks, the first is timed")
    add(
        "--graph", metavar="NAME", action="append", help="only this one, such as __compiled_fn_1 (repeatable)"
    )
    add("--warmup", metavar="N", type=positive, default=3, help="runs before timing (default: %(default)s)")
    add("--repeats", metavar="N", type=positive, default=50, help="timed runs (default: %(default)s)")
    add(
        "--seconds",
        metavar="S",
        type=positive,
        default=10,
        help="stop repeating a graph after this long, given five runs (default: %(default)s)",
    )
    add("--cpu-time", action="store_true", help="count this process's CPU time: steadier on a busy machine")
    add(
        "--import",
        dest="modules",
        metavar="MODULE",
        action="append",
        default=[],
        help="import this first, to register custom operators (repeatable)",
    )
    add_output_flags(parser)
    parser.epilog = (
        "This imports torch and runs the Python and C++ in the dump, so use it only on dumps that you trust. "
        "Exit status: 0; 1 if a graph could not be timed; 2 for trouble."
    )


def run(args: argparse.Namespace) -> int:
    try:
        parts = as_parts(load_all(args.folder))
    except DumpError as error:
        return trouble(args, str(error))
    part = next((part for part in parts if part.graphs), parts[0])
    if problem := _obstacle(part, args):
        return trouble(args, problem)
    warn(args, [*problems([part]), *_cautions(part, len(parts))])

    from dynascope.profiling.bench import GraphBench, Settings

    settings = Settings(args.warmup, args.repeats, args.seconds, args.cpu_time)
    results: list[Benchmark] = []
    for name in dict.fromkeys(args.graph or part.graphs):
        for result in GraphBench(part, part.graphs[name], settings).run():
            results.append(result)
            if not args.json:
                show(_lines(part, result, everything=args.all))
                sys.stdout.flush()
    page = _save(part, results, args)
    if args.json:
        print_json({"benchmarks": results}, speedups=[result.speedup for result in results])
    else:
        show([[f"Medians, with the middle half of the runs ({results[0].method})."], *page])
    return int(any(result.error for result in results))


def _obstacle(part: Part, args: argparse.Namespace) -> str:
    if not part.graphs:
        return f"{args.folder} holds no graph to time"
    if unknown := [name for name in args.graph or () if name not in part.graphs]:
        return f"there is no graph {unknown[0]}; the dump has {', '.join(part.graphs)}"
    if find_spec("torch") is None:
        return needs_torch("timing")
    sys.path.append(os.getcwd())
    for module in args.modules:
        try:
            import_module(module)
        except Exception as error:
            return f"cannot import {module}: {type(error).__name__}: {error}"
    return ""


def _cautions(part: Part, count: int) -> list[str]:
    here, there = str(import_module("torch").__version__), part.recording.torch_version
    cautions = [f"timing {part.label or 'the main process'}; name another's folder to time that"] * (
        count > 1
    )
    return cautions + [f"the dump is from torch {there}, and its code may not run on {here}"] * (
        here != there
    )


def _save(part: Part, results: list[Benchmark], args: argparse.Namespace) -> list[Line]:
    recording = part.recording
    try:
        if not (reason := unwritable(part)):
            timed = {result.graph for result in results}
            recording.benchmarks = [old for old in recording.benchmarks if old.graph not in timed] + results
            return [[f"The results are in {save(Writer(part.dump.root, recording), args.folder)}"]]
    except (OSError, DumpError) as error:
        reason = str(error)
    warn(args, [f"the results were not added to the dump: {reason}"])
    return []


def _lines(part: Part, result: Benchmark, *, everything: bool) -> list[Line]:
    place = part.places.maybe(part.function_of(part.graphs[result.graph]).location)
    title = f"{result.graph} {result.direction}" + (f", from {place}" if place else "")
    lines = [heading(f"{title}: speed-up {result.speedup:.2f}x" if result.speedup else title)]
    for side, timing in (("eager", result.eager), ("compiled", result.compiled)):
        if timing:
            lines.append([f"  {side:<9}{spread(timing)}, {counted(timing.repeats, 'run')}"])
    if result.launch_bound:
        lines.append([f"  {LAUNCH_BOUND}"])
    if result.error:
        lines.append(["  ", ("not timed", "red"), f": {result.error}"])
    shown = result.kernels if everything else result.kernels[:_MOST_KERNELS]
    for kernel in shown:
        calls = f" ({kernel.calls} calls)" if kernel.calls > 1 else ""
        name = kernel.kernel if everything else clip(kernel.kernel, 80)
        lines.append([f"  {kernel.share:6.1%} {short_time(kernel.seconds):>8}  {name}{calls}"])
        places = part.places.each(kernel.locations)
        lines += [place_line(" " * 21, place) for place in (places if everything else places[:_MOST_LINES])]
        if places[_MOST_LINES:] and not everything:
            lines.append([" " * 21, f"and {counted(len(places) - _MOST_LINES, 'more line')}"])
    if rest := result.kernels[len(shown) :]:
        share, seconds = sum(k.share for k in rest), sum(k.seconds for k in rest)
        lines.append([f"  {share:6.1%} {short_time(seconds):>8}  {len(rest)} more; --all lists them"])
    if result.kernels:
        share, seconds = sum(k.share for k in result.kernels), sum(k.seconds for k in result.kernels)
        lines.append(
            [f"  {share:6.1%} {short_time(seconds):>8}  all kernels; the rest is allocation and Python"]
        )
    return [*lines, BLANK]
