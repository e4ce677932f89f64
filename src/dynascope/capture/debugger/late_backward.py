"""Under `debug()`, adds a backward graph to its forward's dump, and pauses before it first runs.

torch compiles a backward graph at its first call, which often comes after the capture has ended.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from dynascope.capture import blocks
from dynascope.capture.caches import Caches
from dynascope.capture.debugger.pauses import pause_for_new_files, take_new_files
from dynascope.capture.fx.graphs import Graphs
from dynascope.capture.inductor.stages import InductorStages
from dynascope.capture.page import Page
from dynascope.capture.passes.observer import Passes
from dynascope.capture.session import Session
from dynascope.capture.trace import Trace
from dynascope.torch_internals import hooks, patching

_OBSERVERS = (Trace, Graphs, Caches, InductorStages, Passes, Page)


@contextmanager
def following_backward() -> Iterator[None]:
    take_new_files(blocks.sessions())  # `debug()` has a pause of its own for these.
    with patching.patch(hooks.LAZY_BACKWARD, _enclose):
        yield


def _enclose(call: patching.Call) -> Iterator[None]:
    yield
    compile_id = getattr(call["context"], "compile_id", None)
    owners = [session for session in blocks.sessions() if session.compilation_for(compile_id)]
    if owners and call.error is None:
        call.result = _Reopening(call.result, owners)


class _Reopening(AbstractContextManager[Any]):
    def __init__(self, torchs: AbstractContextManager[Any], sessions: list[Session]) -> None:
        self._torchs, self._sessions = torchs, sessions
        self._blocks = ExitStack()

    def __enter__(self) -> Any:
        # The dump that takes the frame's breakpoints goes last, so that it takes these too.
        for session in sorted(self._sessions, key=_has_breakpoints):
            if not session.is_listening() and not session.writer.was_deleted():
                with session.attempt("adding a backward graph"):
                    options = replace(session.options, clean_wild_fx_code=True)
                    block = blocks.reopen(session, options, _OBSERVERS)
                    self._blocks.callback(blocks.close_block, block, quiet=True)
        return self._torchs.__enter__()

    def __exit__(self, *exception: Any) -> Any:
        with self._blocks:
            is_handled = self._torchs.__exit__(*exception)
        if exception[0] is None:
            pause_for_new_files(self._sessions)
        return is_handled


def _has_breakpoints(session: Session) -> bool:
    return any(file.steppable for file in session.recording.files)
