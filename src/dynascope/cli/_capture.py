"""The capture of one process of a program that knows nothing of dynascope."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dynascope.capture.options import Options
from dynascope.capture.ranks import find_rank, launchers_rank
from dynascope.cli._trigger import WhenCompilerLoads
from dynascope.text.signals import raise_if_signalled, tolerating
from dynascope.torch_internals.entries import Hook
from dynascope.torch_internals.presence import require_torch

if TYPE_CHECKING:
    from dynascope.capture.blocks import Block


class _Process:
    def __init__(self, folder: Path, options: Options) -> None:
        self._folder, self._options = folder, options
        self._process = os.getpid()
        self._block: Block | None = None

    def note(self, error: BaseException | None) -> None:
        if error and self._block and os.getpid() == self._process:
            self._block.session.notify("on_exception", error)

    def _clear_earlier(self, rank: int | None) -> None:
        # With use_cache, the earlier dump has the keys that explain a miss.
        if not self._options.use_cache and self._folder.is_dir() and any(self._folder.iterdir()):
            from dynascope.recording.folder import clear_earlier

            with tolerating(OSError):
                clear_earlier(self._folder, rank, self._options.run)

    def _begin(self) -> None:
        if os.getpid() != self._process:
            return
        try:
            require_torch()
            if self._options.covers(find_rank()[0]):
                from dynascope.capture.blocks import open_block
                from dynascope.live.observers import OBSERVERS

                self._block = open_block(self._folder, self._options, OBSERVERS, outermost=True)
        except Exception as error:  # This runs inside one of the program's imports or calls.
            raise_if_signalled(error)
            if os.environ.get("DYNASCOPE_STRICT") == "1":
                raise
            say(f"dynascope: the program runs without capture: {error}")

    def _end(self) -> None:
        if self._block is None or os.getpid() != self._process:
            return
        from dynascope.analysis.why_text import closing_summary
        from dynascope.capture.blocks import close_block, is_open

        if is_open(self._block):
            _flush()
            close_block(self._block)
            with self._block.session.attempt("summing up"):
                say(closing_summary(self._block.session.root))


class Main(_Process):
    """Begins once the program has loaded torch's compiler, and lasts while any of its threads does."""

    def __init__(self, folder: Path, options: Options) -> None:
        super().__init__(folder, options)
        if launchers_rank()[0] is None:
            self._clear_earlier(None)
        self._trigger = WhenCompilerLoads(self._begin)

    def end_with_the_program(self) -> None:
        if os.getpid() != self._process:
            return  # A child that the program forked.
        others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
        # An executor's idle workers end only at exit, and Inductor keeps some.
        if any(not (other.daemon or other.name.startswith("ThreadPoolExecutor")) for other in others):
            atexit.register(self._end)
        else:
            self._end()

    def _end(self) -> None:
        from dynascope.recording.folder import written_by
        from dynascope.recording.loader import is_idle

        if self._trigger.cancel() and not written_by(self._options.run, self._folder):
            self._begin()  # Nothing was compiled, and an earlier run's dump must not say otherwise.
        session = self._block and self._block.session
        if session and not (session.root == self._folder and is_idle(session.recording)):
            super()._end()
        elif self._has_children():
            self._sum_up_children()
        elif self._block and self._options.ranks:
            from dynascope.capture.blocks import close_block

            say("dynascope: none of the ranks given to --ranks compiled anything; no other was watched.")
            close_block(self._block, quiet=True)
        else:
            super()._end()

    def _has_children(self) -> bool:
        from dynascope.recording import DumpError
        from dynascope.recording.loader import parts

        with tolerating(OSError, DumpError):  # The program may have removed the folder.
            return bool(set(parts(self._folder)) - {self._folder})
        return False

    def _sum_up_children(self) -> None:
        from dynascope.explorer.report import write_report
        from dynascope.recording.folder import written_by

        try:
            if self._block:
                from dynascope.capture.blocks import discard_block, is_open

                if is_open(self._block):
                    discard_block(self._block)
            if written_by(self._options.run, self._folder):
                _flush()
                say(f"dynascope: for all of the program's processes, open {write_report(self._folder)}")
        except Exception as error:  # The program's exit status stays its own.
            raise_if_signalled(error)
            say(f"dynascope: the page for all of the program's processes was not written: {error}")


class Child(_Process):
    """Begins at the first compilation, so that a worker that compiles nothing leaves nothing."""

    def __init__(self, folder: Path, options: Options) -> None:
        super().__init__(folder, options)
        from dynascope.torch_internals import hooks, patching

        if (rank := launchers_rank()[0]) is not None:
            self._clear_earlier(rank)
        self._waiting, self._lock = ExitStack(), threading.Lock()
        self._has_begun = False

        def begin_at(hook: Hook) -> Callable[[patching.Call], None]:
            def handler(call: patching.Call) -> None:
                if os.getpid() == self._process:
                    self._begin_once()
                    call.function = hook.function()  # With the hooks that capture has just added.

            return handler

        for hook in (hooks.HANDLE_FRAME, hooks.COMPILE_AHEAD_OF_TIME):
            self._waiting.enter_context(patching.patch(hook, begin_at(hook)))

    def _begin_once(self) -> None:
        with self._lock:
            if not self._has_begun:
                self._has_begun = True
                try:
                    self._begin()
                finally:
                    self._waiting.close()
                atexit.register(self._end)
                multiprocessing.util.Finalize(None, self._end, exitpriority=0)  # Its children skip atexit.

    def _end(self) -> None:
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        self.note(None if isinstance(error, SystemExit) else error)
        super()._end()


def _flush() -> None:
    """On one terminal or pipe, the program's output comes before ours."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()


def say(text: str) -> None:
    if text and sys.stderr:
        with suppress(OSError, ValueError):  # The program may have closed the stream.
            print(text.rstrip("\n"), file=sys.stderr)
