"""`dynascope report`: build a dump's explorer again."""

from __future__ import annotations

import argparse
from pathlib import Path

from dynascope.analysis.diagnosis import problems
from dynascope.analysis.parts import as_parts
from dynascope.cli._answers import TROUBLE, warn
from dynascope.explorer.report import title_of_run, write_copy, write_report
from dynascope.ingest.opening import LogDump, open_run
from dynascope.recording import DumpError
from dynascope.text.terminal import show


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        help="a dump, a TORCH_TRACE log or a folder of logs; its ranks, if any, go on one page",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="write here instead of DIR/index.html or LOG.html"
    )
    parser.epilog = "Exit status: 0, or 2 if no page was written. Reads the dump only, and needs no torch."


def run(args: argparse.Namespace) -> int:
    try:
        dumps = open_run(args.folder)
        if args.output or isinstance(dumps[0], LogDump):
            page = write_copy(dumps, title_of_run(args.folder), args.output or _beside(Path(args.folder)))
        else:
            page = write_report(args.folder, dumps)
    except DumpError as error:
        warn(args, [str(error)])
        return TROUBLE
    except OSError as error:
        advice = "" if args.output else "; choose another place with -o FILE"
        warn(args, [f"cannot write {args.output or f'in {args.folder}'}: {error.strerror}{advice}"])
        return TROUBLE
    warn(args, problems(as_parts(dumps)))
    show([[str(page)]])
    return 0


def _beside(logs: Path) -> Path:
    return logs / "index.html" if logs.is_dir() else logs.with_name(f"{logs.name}.html")
