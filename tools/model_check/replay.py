"""Runs a dump's text in place of frames that Dynamo has already compiled, without compiling again."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from decompiler import in_place
from torch._C._dynamo import eval_frame
from torch._dynamo.convert_frame import input_codes


@contextmanager
def cached_frames() -> Iterator[Any]:
    """Dynamo tries precompiled entries before its cache. Afterwards `unused` has the text that never ran."""
    replacements = in_place.Replacements()
    originals = [code for reference in input_codes.seen if (code := reference())]
    waiting: dict[int, CodeType] = {}
    try:
        for original in originals:
            for entry in eval_frame._debug_get_cache_entry_list(original):
                text = replacements(entry.code)
                if text is not entry.code:
                    waiting[id(text)] = text
                    eval_frame._load_precompile_entry(original, entry.guard_manager, text)
        with _crossing_off(waiting):
            yield replacements
        replacements.unused = list(waiting.values())
    finally:
        for original in originals:
            eval_frame._reset_precompile_entries(original)


@contextmanager
def _crossing_off(waiting: dict[int, CodeType]) -> Iterator[None]:
    monitoring = sys.monitoring
    tool, start = monitoring.COVERAGE_ID + 2, monitoring.events.PY_START
    monitoring.use_tool_id(tool, "check_models")
    monitoring.register_callback(tool, start, lambda code, offset: waiting.pop(id(code), None))
    for code in waiting.values():
        monitoring.set_local_events(tool, code, start)
    try:
        yield
    finally:
        monitoring.register_callback(tool, start, None)
        monitoring.free_tool_id(tool)
