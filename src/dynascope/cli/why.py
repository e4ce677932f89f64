"""`dynascope why`: the verdict on a dump, or what became of one line or kernel."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any

from dynascope.analysis.diagnosis import Diagnosis, blind_spots, diagnose, problems
from dynascope.analysis.lines import QueryError, explain_kernel, explain_line
from dynascope.analysis.lines_text import kernel_report, line_report
from dynascope.analysis.parts import Part, as_parts
from dynascope.analysis.ranks import group_ranks
from dynascope.analysis.why_text import offenders, report
from dynascope.cli._answers import TROUBLE, add_output_flags, print_json, trouble, warn
from dynascope.ingest.opening import open_run
from dynascope.recording import DumpError
from dynascope.text.terminal import Line, counted, show

_INNERMOST_ONLY = "A log has only each node's innermost line; `dynascope run` adds the lines that call it."
_LINE = re.compile(r"(.+?):([0-9]{1,9})(?::[0-9]+)?", re.DOTALL)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        help="a dump, a TORCH_TRACE log or a folder of logs; its ranks, if any, are merged",
    )
    parser.add_argument(
        "target",
        nargs="?",
        metavar="FILE:LINE|KERNEL",
        help="say what became of this line, or which lines this kernel came from",
    )
    parser.add_argument("--max-breaks", type=_budget, metavar="N", help="exit 1 past N distinct graph breaks")
    parser.add_argument("--max-recompiles", type=_budget, metavar="N", help="exit 1 past N recompiles")
    parser.add_argument(
        "--min-compiled",
        type=_percent,
        metavar="PERCENT",
        help="exit 1 if less of a profile's time is in graphs",
    )
    add_output_flags(parser)
    parser.epilog = "Exit status: 0, 1 past a budget, 2 for trouble. Reads the dump only, and needs no torch."


def run(args: argparse.Namespace) -> int:
    try:
        if args.target is None:
            return _summarise(args)
        if (args.max_breaks, args.max_recompiles, args.min_compiled) != (None, None, None):
            raise QueryError(f"a budget is for the whole dump: leave out {args.target}")
        return _answer(args)
    except (DumpError, QueryError) as error:
        return trouble(args, str(error))


def _budget(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _percent(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%?", text) or float(text.rstrip("%")) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 100")
    return float(text.rstrip("%"))


def _compiled_percent(diagnosis: Diagnosis) -> float:
    """Of the time of all functions together."""
    shares = [(each.compiled_share, each.seconds) for each in diagnosis.profile]
    if not shares:
        raise QueryError("--min-compiled needs a profile: run with --profile")
    if any(share is None for share, _ in shares):
        raise QueryError("--min-compiled cannot tell: some code was compiled before the profile began")
    return round(
        100 * sum((share or 0) * seconds for share, seconds in shares) / sum(s for _, s in shares), 1
    )


def _summarise(args: argparse.Namespace) -> int:
    dumps = open_run(args.folder, details=False)
    rank_groups = group_ranks(as_parts(dumps))
    diagnosis = diagnose(dumps)
    totals = diagnosis.totals
    budgets: dict[str, dict[str, Any]] = {
        what: {"limit": limit, "count": count, "exceeded": count > limit}
        for what, limit, count in (
            ("breaks", args.max_breaks, totals.breaks),
            ("recompiles", args.max_recompiles, totals.recompiles),
        )
        if limit is not None
    }
    if args.min_compiled is not None:
        percent = _compiled_percent(diagnosis)
        budgets["compiled"] = {
            "limit": args.min_compiled,
            "count": percent,
            "exceeded": percent < args.min_compiled,
        }
    if args.json:
        print_json(diagnosis, rank_groups=rank_groups, budgets=budgets)
    else:
        show(report(diagnosis, rank_groups, everything=args.all))
    sys.stdout.flush()
    exceeded = [what for what, budget in budgets.items() if budget["exceeded"]]
    for what in exceeded:
        show(_over_budget(diagnosis, what, budgets[what]["count"], budgets[what]["limit"]), sys.stderr)
    if exceeded:
        return 1
    if any(dump.damaged for dump in dumps):
        warn(args, [f"the answer may be incomplete: {problem}" for problem in diagnosis.problems[:1]])
        return TROUBLE
    if budgets and (reasons := blind_spots(as_parts(dumps))):
        warn(args, [f"{reasons[0]}, so it cannot show that the budget was kept"])
        return TROUBLE
    return 0


def _over_budget(diagnosis: Diagnosis, what: str, count: int, limit: int) -> list[Line]:
    if what == "compiled":
        verdict = f"Under budget: {count:g}% of the time is in graphs, and --min-compiled asks for {limit:g}%"
        return [[(verdict, "bold red")], *offenders(diagnosis, "breaks")]
    noun = "graph break" if what == "breaks" else "recompile"
    verdict = f"Over budget: {counted(count, noun)}, and --max-{what} allows {limit}"
    return [[(verdict, "bold red")], *offenders(diagnosis, what)]


def _answer(args: argparse.Namespace) -> int:
    parts = as_parts(open_run(args.folder, details=False))
    part = Part(parts[0].dump.in_full(), parts[0].label)
    try:
        if match := _LINE.fullmatch(args.target):
            line = explain_line(part, match[1], int(match[2]))
            text = line_report(line, everything=args.all)
            data: object = line
        else:
            kernels = explain_kernel(part, args.target)
            text = kernel_report(kernels, everything=args.all)
            data = {"kernels": kernels}
    finally:
        warn(args, problems([part]))
    if args.json:
        print_json(data, rank=part.label, problems=problems([part]))
    else:
        show([*text, *([(), [(_INNERMOST_ONLY, "dim")]] if part.recording.log else []), *_other_ranks(parts)])
    return TROUBLE if part.dump.damaged else 0


def _other_ranks(parts: Sequence[Part]) -> list[Line]:
    note = f"This is {parts[0].label}. For another process, give its folder or its log as DIR."
    return [(), [(note, "dim")]] if len(parts) > 1 else []
