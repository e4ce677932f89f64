"""Ends a capture with the explorer's index.html, and a small job's ranks with one page for them all."""

from __future__ import annotations

import shlex
from dataclasses import replace

from dynascope.capture.observer import Observer
from dynascope.explorer.report import write_page, write_report
from dynascope.recording import Dump, DumpError, load, load_all
from dynascope.recording.folder import turn
from dynascope.recording.writer import PAGE
from dynascope.text.signals import tolerating

MOST_MERGED_RANKS = 8  # Reading more dumps than this would hold the job up.


class Page(Observer):
    def start(self) -> None:
        self._lines: list[str] = []

    def publish(self) -> None:
        session = self.session
        session.save()
        # Secrets are masked on the way to disk.
        dump = load(session.root) if session.writer.secrets.masked else Dump(session.root, session.recording)
        dump.recording = replace(dump.recording, complete=True, journal="")
        page = write_page([dump], session.writer)
        self._lines = [f"Open {page} in a browser"]
        ranks = session.recording.world_size or 1
        if ranks > 1 and session.root.name == f"rank_{session.recording.rank}":
            self._lines.append(
                f"For all ranks on one page: dynascope report {shlex.quote(str(session.root.parent))}"
            )
            if ranks <= MOST_MERGED_RANKS:
                self._merge(ranks)

    def summary(self) -> list[str]:
        return self._lines if self.session.recording.compilations or self.session.recording.graphs else []

    def _merge(self, ranks: int) -> None:
        """Each rank saves before it looks at the others, so the last to end sees them all complete."""
        self.session.close_manifest()
        folder = self.session.root.parent
        if not all((folder / f"rank_{rank}" / PAGE).exists() for rank in range(ranks)):
            return
        # Without locks, or with one that is held too long, the command in the closing message does this.
        with tolerating(DumpError, TimeoutError), turn(folder, "page") as is_alone:
            if is_alone and all(dump.recording.complete for dump in load_all(folder, details=False)):
                self._lines[-1] = f"For all ranks on one page, open {write_report(folder)}"
