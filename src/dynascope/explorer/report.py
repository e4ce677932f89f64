"""Writes the explorer's page to disk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from dynascope.explorer.page import render_page
from dynascope.recording import Dump, Recording, Writer, load_all
from dynascope.recording.loader import holds_dump
from dynascope.recording.writer import PAGE

_OUR_MARK = b'<meta name="generator" content="dynascope">'


def write_page(dumps: Sequence[Dump], writer: Writer) -> Path:
    """Put the page for `dumps` in the writer's folder, beside any index.html that is someone else's."""
    return writer.root / writer.write(PAGE, render_page(dumps, title_of(writer.root)), "explorer").path


def write_report(folder: str | os.PathLike[str], dumps: Sequence[Dump] | None = None) -> Path:
    """Build the page of a dump, or of all its ranks, from its files. Raises DumpError or OSError.

    The manifest is left as it is: it may be damaged, of a newer format, or in use by a running job.
    """
    dumps = dumps or load_all(folder)
    root = root_of(folder)
    recording = dumps[0].recording if dumps[0].root == root else Recording()
    return write_page(dumps, Writer(root, recording, draft="page"))


def write_copy(dumps: Sequence[Dump], title: str, target: Path) -> Path:
    """Write the page outside its dump. It may replace an earlier page, but no other file."""
    if os.path.lexists(target):
        with open(target, "rb") as existing:
            if _OUR_MARK not in existing.read(1024):
                raise FileExistsError(0, "it exists, and dynascope did not write it", str(target))
    target.write_bytes(render_page(dumps, title).encode())
    return target


def root_of(folder: str | os.PathLike[str]) -> Path:
    """The dump's folder, given it or its manifest."""
    return Path(folder) if os.path.isdir(folder) else Path(folder).parent


def title_of_run(path: str | os.PathLike[str]) -> str:
    """For a dump's folder, its manifest, or a log."""
    return title_of(root_of(path) if holds_dump(path) else Path(path))


def title_of(root: Path) -> str:
    path = root.resolve()
    return f"{path.parent.name}/{path.name}" if path.name.startswith("rank_") else path.name
