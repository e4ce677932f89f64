"""`dynascope decompile`: .pyc files and folders of them back to source.

Start-up is a large share of a run, so whatever only some runs need is imported by those.
"""

from __future__ import annotations

import argparse
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter

from dynascope import _core
from dynascope.cli._numbers import positive
from dynascope.decompiler.pyc import BINARY, Input, find_inputs, read_pyc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dynascope.decompiler.interpreters import Interpreters
    from dynascope.decompiler.verification import Verdict

_THREAD_STACK = 64 << 20  # Some platforms give threads too little for deeply nested code.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a .pyc file, or a folder to search for them"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="the folder to mirror the input in; without it, one file is printed",
    )
    parser.add_argument(
        "-j", "--jobs", type=positive, metavar="N", help="threads to use (default: one for each core)"
    )
    parser.add_argument("--force", action="store_true", help="overwrite files that exist")
    parser.add_argument(
        "--verify", action="store_true", help="compile the source again and prove each function the same"
    )
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="PATH",
        help="an interpreter for --verify to use on files of its version; give it once for each version",
    )
    parser.add_argument(
        "--print-after",
        action="append",
        default=[],
        choices=[*_core.PASSES, "all"],
        metavar="PASS",
        help="for work on the decompiler: print the graph or tree after this pass, not the source; "
        "one of %(choices)s",
    )
    parser.set_defaults(wrong_usage=parser.error)


def run(args: argparse.Namespace) -> int:
    one_file = len(args.paths) == 1 and not os.path.isdir(args.paths[0])
    if args.print_after and (args.output is not None or args.verify or not one_file):
        args.wrong_usage("--print-after takes one file, and neither -o nor --verify")
    if args.print_after:
        return _print_passes(args.paths[0], _core.PASSES if "all" in args.print_after else args.print_after)
    if args.output is None and not one_file:
        args.wrong_usage("a folder, or more than one file, needs -o OUT")
    if args.python and not args.verify:
        args.wrong_usage("--python is only for --verify")
    names_file = one_file and (args.output or "").endswith(".py") and not os.path.isdir(args.output)
    if args.output is not None and not names_file and _cannot_be_folder(args.output):
        args.wrong_usage(f"-o needs a folder, and {args.output!r} is not one")

    batch = _Batch(args.output, names_file, args.force, _start_interpreters(args) if args.verify else None)
    try:
        return batch.run(args.paths, args.jobs or _core_count())
    except KeyboardInterrupt:
        print("dynascope: interrupted", file=sys.stderr)
        return 130
    finally:
        if batch.interpreters is not None:
            batch.interpreters.close()


def _print_passes(path: str, passes: Sequence[str]) -> int:
    try:
        trace = _core.trace(read_pyc(path), passes)
    except (OSError, _core.FormatError) as error:
        print(_line(path, getattr(error, "strerror", None) or str(error)), file=sys.stderr)
        return 1
    sys.stdout.buffer.write(trace.encode())
    return 0


def _cannot_be_folder(path: str) -> bool:
    return not path or (os.path.lexists(path) and not os.path.isdir(path))


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_interpreters(args: argparse.Namespace) -> Interpreters:
    from dynascope.decompiler.interpreters import InterpreterError, Interpreters

    try:
        return Interpreters(args.python)
    except InterpreterError as error:
        args.wrong_usage(f"--python: {error}")
        raise


def _line(path: str, text: str) -> str:
    """Names come from the input, so they must not be able to break the line or drive the terminal."""
    line = f"{path}: {text}"
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class _Outcome:
    __slots__ = ("problems", "text", "verdicts", "written")

    def __init__(self) -> None:
        self.text: bytes | None = None  # if it is to be printed
        self.written = False
        self.problems: list[str] = []
        self.verdicts: Sequence[Verdict] = ()


class _Batch:
    def __init__(
        self, output: str | None, names_file: bool, force: bool, interpreters: Interpreters | None
    ) -> None:
        self.interpreters = interpreters
        self._output = output
        self._output_prefix = os.path.join(output or "", "")
        self._names_file = names_file
        self._force = force
        self._problem_count = 0
        self._folders_made: set[str] = set()

    def run(self, paths: Sequence[str], jobs: int) -> int:
        inputs = find_inputs(paths, self._complain)
        outcomes = {item: _Outcome() for item in inputs}
        # With the largest first, no thread is left with a long file when the others have finished.
        largest_last = sorted(inputs, key=attrgetter("size"))
        _in_threads(lambda item: self._process(item, outcomes[item]), largest_last, jobs)
        for item, outcome in outcomes.items():
            if outcome.text is not None:
                sys.stdout.buffer.write(outcome.text)
                sys.stdout.buffer.flush()
            for problem in outcome.problems:
                self._complain(item.path, problem)
        proven = self.interpreters is None or self._report_verdicts(outcomes)
        if self._output is not None and sys.stderr.isatty():
            written = sum(outcome.written for outcome in outcomes.values())
            print(f"Wrote {written} of {len(inputs)} files to {self._output}", file=sys.stderr)
        return 0 if proven and not self._problem_count else 1

    def _complain(self, path: str, problem: str) -> None:
        self._problem_count += 1
        print(_line(path, problem), file=sys.stderr)

    def _report_verdicts(self, outcomes: dict[Input, _Outcome]) -> bool:
        stream = sys.stderr if self._output is None else sys.stdout
        verdicts = [
            (item.path, verdict) for item, outcome in outcomes.items() for verdict in outcome.verdicts
        ]
        exact = sum(verdict.exact for _, verdict in verdicts)
        lines = [_line(path, str(verdict)) for path, verdict in verdicts]
        if verdicts:
            lines.append(f"{exact} of {len(verdicts)} modules, classes and functions are exact")
        encoding = stream.encoding or "utf-8"
        stream.write(
            "".join(f"{line}\n" for line in lines).encode(encoding, "backslashreplace").decode(encoding)
        )
        return exact == len(verdicts)

    def _process(self, item: Input, outcome: _Outcome) -> None:
        try:
            code = read_pyc(item.path, item.size)
            source = _core.decompile(code)
            for name, offset, cause in source.failures:
                outcome.problems.append(f"cannot decompile {name} at offset {offset}: {cause}")
            self._deliver(item, source.utf8, outcome)
            if self.interpreters is not None:
                _verify(self.interpreters, code, source, outcome)
        except OSError as error:
            outcome.problems.append(error.strerror or str(error))
        except _core.FormatError as error:
            outcome.problems.append(str(error))
        except Exception as error:  # Out of memory, or a fault of ours: it costs this file alone.
            outcome.problems.append(f"failed with {error!r}")

    def _deliver(self, item: Input, text: bytes, outcome: _Outcome) -> None:
        if self._output is None:
            outcome.text = text
            return
        if item.output is None:
            outcome.problems.append(f"not written, since another input also becomes {item.names[0]}")
            return
        path = self._output if self._names_file else self._output_prefix + item.output
        try:
            if (folder := path.rpartition(os.sep)[0]) not in self._folders_made:
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                self._folders_made.add(folder)
            (_replace if self._force else _create)(path, text)
            outcome.written = True
        except OSError as error:
            if isinstance(error, FileExistsError) and error.filename == path:
                outcome.problems.append(f"{path} exists already; --force overwrites it")
            else:
                outcome.problems.append(f"cannot write {path}: {error.strerror}")


def _verify(
    interpreters: Interpreters, code: _core.Code, source: _core.Decompiled, outcome: _Outcome
) -> None:
    from dynascope.decompiler.verification import verify_with

    if interpreters.has(code.version):
        outcome.verdicts = verify_with(interpreters, code, source).verdicts
    else:
        outcome.problems.append(
            f"not proven: there is no Python 3.{code.version} to verify with; give one with --python PATH"
        )


def _create(path: str, text: bytes) -> None:
    """Write a new file, and leave none rather than part of one."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o666)
    try:
        try:
            while text:
                text = text[os.write(descriptor, text) :]
        finally:
            os.close(descriptor)
    except OSError:
        with suppress(OSError):
            os.unlink(path)
        raise


def _replace(path: str, text: bytes) -> None:
    """Keep the old file until the new one is whole. A link is replaced, not written through."""
    partial = os.path.join(os.path.dirname(path), f".dynascope-{os.getpid()}-{threading.get_ident()}.tmp")
    _create(partial, text)
    try:
        os.replace(partial, path)
    except OSError:
        os.unlink(partial)
        raise


def _keep_freed_memory() -> None:
    """Stop glibc from returning a file's memory to the system, only to fault it in again for the next.

    Threads wait for each other in both. It raises its thresholds to the size of a large block once freed.
    """
    bytes(16 << 20)


def _in_threads(work: Callable[[Input], None], pending: list[Input], jobs: int) -> None:
    """Empty `pending` from its end, with a count on the terminal. The core runs without the GIL."""
    total = len(pending)
    done: list[None] = []

    def drain() -> None:
        with suppress(IndexError):
            while True:
                work(pending.pop())
                done.append(None)

    _keep_freed_memory()
    threads = [threading.Thread(target=drain) for _ in range(min(jobs, total))]
    shows_progress = total > 1 and sys.stderr.isatty()
    previous_stack = threading.stack_size(_THREAD_STACK)
    try:
        for thread in threads:
            thread.start()
        while threads:
            if shows_progress:
                print(f"\rDecompiling: {len(done)}/{total} files", end="", file=sys.stderr, flush=True)
            threads[0].join(0.1)
            threads = [thread for thread in threads if thread.is_alive()]
    finally:
        pending.clear()  # After an interrupt, each thread still finishes the file that it is writing.
        threading.stack_size(previous_stack)
        if shows_progress:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
