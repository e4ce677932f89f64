"""The process of one trial of `dynascope try`. Its one argument is the folder that holds its plan."""

from __future__ import annotations

import atexit
import os
import random
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from dynascope._alias import alias_depyf
from dynascope.capture.options import Options
from dynascope.cli import _program
from dynascope.cli._trigger import WhenCompilerLoads
from dynascope.trials import model

if TYPE_CHECKING:
    from dynascope.capture.blocks import Block
    from dynascope.trials.watching import Watcher


class _Trial:
    def __init__(self, folder: Path) -> None:
        self._folder, self._process = folder, os.getpid()
        self._plan = model.read(folder / model.PLAN, model.Plan)
        self._watching: tuple[Block, Watcher] | None = None
        self._error = ""

    def run(self) -> int:
        alias_depyf()
        random.seed(0)
        atexit.register(self._finish)  # By then, the program's threads have ended.
        WhenCompilerLoads(self._prepare, "torch")
        try:
            _program.execute(_program.Program(self._plan.target, self._plan.is_module, self._plan.arguments))
        except Exception as error:
            self._error = f"{type(error).__name__}: {error}"
            _program.report_uncaught(error)
            return 1
        return 0

    def _prepare(self) -> None:
        """Seeds what the program cannot have seeded yet, and runs the lines where they will be pasted."""
        torch = sys.modules["torch"]
        torch.manual_seed(0)
        if "numpy" in sys.modules and "numpy.random" not in sys.modules:
            import_module("numpy.random").seed(0)
        exec("\n".join(self._plan.lines), {"torch": torch})
        WhenCompilerLoads(self._begin)

    def _begin(self) -> None:
        if os.getpid() != self._process:
            return
        from dynascope.capture.blocks import open_block
        from dynascope.capture.page import Page
        from dynascope.live.observers import OBSERVERS
        from dynascope.trials.watching import Watcher

        observers = [observer for observer in OBSERVERS if observer is not Page]
        block = open_block(self._folder / model.DUMP, Options(), observers)
        self._watching = block, Watcher(self._plan, block.session.recording, self._cut_short)
        # Exit handlers run last first, and torch has just added some that take its state apart.
        atexit.unregister(self._finish)
        atexit.register(self._finish)

    def _cut_short(self) -> None:
        """No exception: the program's handlers would take it for the end, and save a half-trained model."""
        self._finish()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        os._exit(0)

    def _finish(self) -> None:
        if os.getpid() != self._process:
            return
        measured = model.Measurements()
        if self._watching:
            from dynascope.capture.blocks import close_block

            block, watcher = self._watching
            close_block(block, quiet=True)
            measured = watcher.finish(self._folder)
        measured.error = self._error
        model.write(self._folder / model.MEASUREMENTS, measured)


if __name__ == "__main__":
    sys.exit(_Trial(Path(sys.argv[1])).run())
