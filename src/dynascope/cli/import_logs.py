"""`dynascope import`: write TORCH_TRACE logs as an ordinary dump, with its page."""

from __future__ import annotations

import argparse
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dynascope.analysis.diagnosis import problems
from dynascope.analysis.parts import as_parts
from dynascope.cli._answers import TROUBLE, warn
from dynascope.explorer.report import write_page
from dynascope.ingest.files import LogFile, find_logs
from dynascope.ingest.opening import LogDump, Progress, read_logs
from dynascope.recording import DumpError, Recording, Writer
from dynascope.recording.folder import claim_whole
from dynascope.recording.memory import write_out
from dynascope.text.terminal import counted, show


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a log, or a folder of ranks' logs")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="the dump's folder")
    parser.epilog = "Exit status: 0, or 2 if no dump was written. Needs no torch; runs nothing from a log."


def run(args: argparse.Namespace) -> int:
    gc.disable()  # It would go over millions of nodes again and again, and they hold no cycles.
    try:
        return _import(args)
    finally:
        gc.enable()


def _import(args: argparse.Namespace) -> int:
    try:
        logs, unread = find_logs(args.logs)
        with _showing_progress(logs) as (on_read, on_step):
            dumps = read_logs(logs, unread, args.output, on_progress=on_read)
            page = _write(dumps, args.output, on_step)
    except DumpError as error:
        warn(args, [str(error)])
        return TROUBLE
    except OSError as error:
        warn(args, [f"cannot write in {args.output}: {error.strerror}"])
        return TROUBLE
    warn(args, problems(as_parts(dumps)))
    show([[str(page)]])
    return 0


def _write(dumps: Sequence[LogDump], folder: Path, on_step: Callable[[str], None]) -> Path:
    with claim_whole(folder):
        on_step("Writing the dump")
        for dump in dumps:
            dump.root.mkdir(parents=True, exist_ok=True)
            write_out(dump.recording, dump.texts, dump.root)
        on_step("Building the page")
        return write_page(dumps, Writer(folder, Recording(), draft="page"))


@contextmanager
def _showing_progress(logs: Sequence[LogFile]) -> Iterator[tuple[Progress | None, Callable[[str], None]]]:
    if not sys.stderr.isatty():
        yield None, lambda _: None
        return
    from rich import console, progress

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TaskProgressColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(f"Reading {counted(len(logs), 'log')}", total=sum(log.size for log in logs))
        positions = dict.fromkeys(logs, 0)

        def on_read(log: LogFile, position: int) -> None:
            bar.advance(task, position - positions[log])
            positions[log] = position

        def on_step(step: str) -> None:
            bar.add_task(step, total=None)

        yield on_read, on_step
