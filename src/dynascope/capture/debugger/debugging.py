"""What `debug()` sets up: Dynamo leaves the debugger alone, and a missed guard is reported."""

from __future__ import annotations

import builtins
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import torch
from torch._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._dynamo.types import ConvertFrameReturn

from dynascope.analysis.recompile_advice import describe_failure
from dynascope.capture import blocks
from dynascope.capture.closing import breakpoint_lines
from dynascope.capture.guards.check import check
from dynascope.capture.listeners import listeners
from dynascope.decompiler.source_maps import keeping_temporaries
from dynascope.parsers.guards import without_addresses
from dynascope.text.secrets import mask
from dynascope.text.signals import raise_if_signalled
from dynascope.text.terminal import inert, listed
from dynascope.torch_internals import hooks, patching
from dynascope.torch_internals.hiding import SKIP_WITH_CALLEES, hide_our_code

_DEBUGGER_FILES = ("bdb.py", "pdb.py")
_DEBUGGER_PACKAGES = {"debugpy", "pydevd", "pydev", "_pydevd_bundle", "ipdb", "pudb"}
_PAUSES = {"interaction", "trace_dispatch", "callback", "do_wait_suspend", "_do_wait_suspend"}


def describe_files() -> str:
    lines = []
    for session in blocks.sessions():
        if steppable := breakpoint_lines(session.recording):
            lines += [f"dynascope: the files are in {session.root}", *(f"  {line}" for line in steppable)]
    if not lines:
        return "dynascope: no file takes breakpoints yet. Compile inside prepare_debug(folder) first."
    return "\n".join([*lines, "Set your breakpoints there, then continue."])


@contextmanager
def debugging() -> Iterator[None]:
    reported: set[str] = set()

    def intercept(call: patching.Call) -> None:
        # Dynamo calls this for each frame that has no cache entry whose guards pass.
        frame = call["frame"]
        if _is_debuggers(frame.f_code):
            call.answer(ConvertFrameReturn(frame_exec_strategy=SKIP_WITH_CALLEES))
        elif _is_paused(sys._getframe()):
            call.answer(ConvertFrameReturn(apply_to_code=False))
        elif (message := _explain_miss(frame)) and message not in reported:
            reported.add(message)
            print(mask(message), file=sys.stderr, flush=True)

    hide_our_code()
    with (
        _showing_constants(),
        patching.patch(hooks.FULLGRAPH_COUNT, _excuse_from_fullgraph),
        patching.patch(hooks.HANDLE_FRAME, intercept),
        # On an accelerator the backward pass would run in a thread that pdb does not follow.
        torch.autograd.set_multithreading_enabled(False),
        keeping_temporaries(),
    ):
        yield


class _Constants:
    """At a prompt, the `__co_consts` that transformed code shows for a constant with no literal."""

    def __getitem__(self, index: int) -> object:
        return self._of(sys._getframe(1))[index]

    def __repr__(self) -> str:
        return "<the constants of the transformed code being debugged; index it>"

    @staticmethod
    def _of(prompt: FrameType) -> tuple[object, ...]:
        # The prompt's code runs with the variables of the frame that the user has selected.
        def variables(frame: FrameType) -> dict[str, int]:
            return {name: id(value) for name, value in frame.f_locals.items()}

        selected = variables(prompt).items()
        for frame, _ in traceback.walk_stack(prompt):
            transformed = os.path.basename(frame.f_code.co_filename).startswith("__transformed_code_")
            if transformed and variables(frame).items() <= selected:
                return frame.f_code.co_consts
        raise NameError("__co_consts exists only in a frame of transformed code")


@contextmanager
def _showing_constants() -> Iterator[None]:
    constants = _Constants()
    vars(builtins).setdefault("__co_consts", constants)
    try:
        yield
    finally:
        if vars(builtins).get("__co_consts") is constants:
            del vars(builtins)["__co_consts"]


def _is_debuggers(code: CodeType) -> bool:
    *folders, name = code.co_filename.split(os.sep)
    return name in _DEBUGGER_FILES or not _DEBUGGER_PACKAGES.isdisjoint(folders)


def _is_paused(frame: FrameType | None) -> bool:
    while frame and not (frame.f_code.co_name in _PAUSES and _is_debuggers(frame.f_code)):
        frame = frame.f_back
    return frame is not None


def _excuse_from_fullgraph(call: patching.Call) -> Iterator[None]:
    """Newer torch raises if a call with `fullgraph=True` ran no compiled frame, as at a prompt it may not."""
    yield
    call.result = call.result or int(call.args[0] < 0 and _is_paused(sys._getframe()))


def _explain_miss(frame: Any) -> str:
    lines = [
        f"  {os.path.basename(entry.code.co_filename)}, which needs {_failed_guard(entry, frame)}"
        for entry in _debug_get_cache_entry_list(frame.f_code)
        if isinstance(entry.code, CodeType) and entry.code.co_filename != frame.f_code.co_filename
    ]
    if not lines:
        return ""
    if not listeners():
        lines.append("  To step through such a call, make one inside prepare_debug too.")
    name = frame.f_code.co_name
    return "\n".join([f"dynascope: a guard of {name} failed, so this call skips the breakpoints in", *lines])


def _failed_guard(entry: Any, frame: Any) -> str:
    try:
        outcome = check(entry, frame.f_code, frame.f_locals)
    except Exception as error:  # Anything raised here would fail the user's call.
        raise_if_signalled(error)
        return f"a guard that dynascope could not evaluate ({error!r})"
    if outcome.unread:
        unread = inert(listed(outcome.unread, 4))
        return f"another backend, or another value of {unread} (not read, as that would run your code)"
    if not outcome.failures:
        return "another backend"
    failure = outcome.failures[0]
    change = f"\n    {describe_failure(failure)}"
    return inert(without_addresses(failure.guard)) + (change if failure.new else "")
