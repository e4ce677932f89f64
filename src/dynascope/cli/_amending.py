"""For the commands that add to a finished dump."""

from __future__ import annotations

from pathlib import Path

from dynascope.analysis.parts import Part
from dynascope.explorer.report import write_report
from dynascope.recording import Writer
from dynascope.recording.folder import in_use
from dynascope.recording.model import FORMAT_VERSION


def unwritable(part: Part) -> str:
    """Why the dump must be left as it is, if it must."""
    if part.dump.problems or part.recording.format_version > FORMAT_VERSION:
        return "writing its manifest again would lose what could not be read"
    return (
        "a running job is still writing it" if not part.recording.complete and in_use(part.dump.root) else ""
    )


def save(writer: Writer, folder: str) -> Path:
    """Gives the page, which is built again."""
    writer.save()
    return write_report(folder)
