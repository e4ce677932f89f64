"""Keeps our line numbers out of torch's precompile cache, and notes the code that comes from it unseen."""

from __future__ import annotations

from typing import Any

from torch._C._dynamo import eval_frame
from torch._dynamo import convert_frame

from dynascope.builder import events
from dynascope.capture.observer import Observer
from dynascope.decompiler.mapped import unmapped
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call


class Precompiled(Observer):
    def start(self) -> None:
        session, task = self.session, "following precompiled code"
        session.before(hooks.STORE_PRECOMPILED, task, _store_dynamos_own)
        session.after(hooks.LOAD_PRECOMPILED, task, self._loaded)
        # torch loads them when it is given the function, which may be before the block.
        find_entries = getattr(eval_frame, "_debug_get_precompile_entries", lambda code: ())
        for code in filter(None, (reference() for reference in list(convert_frame.input_codes.seen))):
            if find_entries(code):
                self._note(code.co_name)

    def _loaded(self, call: Call) -> None:
        entries: dict[Any, Any] = call["self"]._codes
        if name := next((code.co_name for code, entry in entries.items() if entry.guarded_codes), None):
            self._note(name)

    def _note(self, name: str) -> None:
        if not name.startswith("torch_dynamo_resume_in_"):
            cure = "empty that cache, or turn caching_precompile off"
            self.session.emit(events.RanUnseen(f"{name} came compiled from torch's precompile cache: {cure}"))


def _store_dynamos_own(call: Call) -> None:
    call["dynamo_code"] = unmapped(call["dynamo_code"])
