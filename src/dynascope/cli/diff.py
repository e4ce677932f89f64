"""`dynascope diff`: what changed between two dumps."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dynascope.analysis.diagnosis import blind_spots, problems
from dynascope.analysis.diff import compare, merge
from dynascope.analysis.diff_text import diff_report
from dynascope.analysis.difference import Difference, pair_up
from dynascope.analysis.parts import Part, as_parts, name_ranks
from dynascope.cli._answers import TROUBLE, add_output_flags, print_json, trouble, warn
from dynascope.ingest.opening import open_run
from dynascope.recording import DumpError
from dynascope.text.terminal import Line, heading, show


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the dump or the logs of the earlier run")
    parser.add_argument("b", metavar="B", help="the dump or the logs of the later run")
    add_output_flags(parser)
    parser.epilog = "Exit status: 0 for the same, 1 for different, 2 if it cannot tell. Needs no torch."


def run(args: argparse.Namespace) -> int:
    try:
        a, b = (as_parts(open_run(folder, details=False)) for folder in (args.a, args.b))
        found = merge(_compare_runs(a, b))
    except DumpError as error:
        return trouble(args, str(error))
    damage = [f"{name}: {problem}" for name, parts in (("A", a), ("B", b)) for problem in problems(parts)]
    differences = [each for each in found if each.stage != "unseen"]
    unseen = [f"{each.function}: {each.message}" for each in found if each.stage == "unseen"]
    if not damage:
        unseen[:0] = (
            f"{name}: {spot}" for name, parts in (("A", a), ("B", b)) for spot in blind_spots(parts)
        )
    has_logs = any(part.recording.log for part in (*a, *b))
    runs = {
        name: {
            "folder": folder,
            "torch_version": parts[0].recording.torch_version,
            "complete": all(part.recording.complete for part in parts),
        }
        for name, folder, parts in (("a", args.a, a), ("b", args.b, b))
    }
    first = differences[0].stage if differences else None
    if args.json:
        same = not (first or damage or unseen)
        print_json(
            runs, same=same, first_stage=first, differences=differences, problems=damage, unseen=unseen
        )
    else:
        limit = "could be read" if damage else "could be compared" if unseen else "a log holds" * has_logs
        verdict = f"No difference in what {limit}" if limit else "No difference"
        lines: list[Line] = [heading(f"The runs differ, first in {first}" if first else verdict)]
        for name, about in runs.items():
            version = about["torch_version"] or "unknown"
            unfinished = "" if about["complete"] else "; the recording did not finish"
            lines.append(
                [
                    (
                        f"{name.upper()}: {about['folder']} (torch {version}{unfinished})",
                        "dim",
                    )
                ]
            )
        show([*lines, *diff_report(differences, unseen, everything=args.all)])
    warn(args, damage)
    return TROUBLE if damage or (unseen and not differences) else int(bool(differences))


def _compare_runs(a: Sequence[Part], b: Sequence[Part]) -> Iterator[Difference]:
    """Rank by rank, with one pair in memory at a time."""
    pairs = pair_up(
        a, b, lambda part: part.label, lambda part: part.label in ("", a[0].label, b[0].label) or id(part)
    )
    if not all(x and y for x, y in pairs):
        first, second = (name_ranks([part.label for part in parts]) or "one process" for parts in (a, b))
        yield Difference("ranks", "", "the runs have different processes", first, second)
    for x, y in pairs:
        if x and y:
            old, new = Part(x.dump.in_full()), Part(y.dump.in_full())
            ranks = [x.label or y.label] if x.label or y.label else []
            yield from (replace(difference, ranks=ranks) for difference in compare(old, new))
            x.dump.problems += [p for p in old.dump.problems if p not in x.dump.problems]
            y.dump.problems += [p for p in new.dump.problems if p not in y.dump.problems]
