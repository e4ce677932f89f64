"""Records what torch still holds of one compiled function, with no capture and no hooks."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynascope.builder.full_code import Texts
from dynascope.capture.dynamo.earlier import record_entries
from dynascope.capture.session import Session
from dynascope.explorer.outline import Snapshot
from dynascope.live.targets import resolve
from dynascope.recording import load
from dynascope.recording.folder import Claim


@contextmanager
def snapshot(compiled: object) -> Iterator[Snapshot]:
    """The cache entries of a function or module and its resume functions. The files last for the block."""
    target = resolve(compiled)
    with tempfile.TemporaryDirectory(prefix="dynascope-") as folder:
        session = Session(Claim(Path(folder)), None, None)
        root = session.function_for(target.function.__code__)
        # Recording an entry adds its resume functions to the list, so the loop reaches those too.
        for function in session.recording.functions:
            code = session.code_of(function)
            if code is not None:
                record_entries(session, code)
        session.close_manifest()
        dump = load(session.root)  # As on disk, where secrets are masked.
        sources = session.draft.state(Texts).resume_source
        masked = {function: session.writer.secrets.mask(text) for function, text in sources.items()}
        yield Snapshot(target.name, root, dump, masked)
