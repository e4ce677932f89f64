"""The few lines that say what a block wrote."""

from __future__ import annotations

import shlex
from pathlib import Path

from dynascope.recording.model import Recording
from dynascope.text.terminal import counted, listed

_MOST_NAMES = 4


def compiled_count(recording: Recording) -> int:
    """How many frames, and graphs that belong to no frame, were compiled under capture."""
    frames = sum(not compilation.before_capture for compilation in recording.compilations)
    return frames + sum(not graph.compilation for graph in recording.graphs)


def closing_message(
    recording: Recording, root: Path, compiled_before: int, observers_lines: list[str]
) -> str:
    functions = [function.full_code for function in recording.functions if function.full_code]
    if compiled_count(recording) > compiled_before:
        held = f"{counted(len(functions), 'compiled function')} and {counted(len(recording.graphs), 'graph')}"
        lines = [f"dynascope: wrote {held} to {root}"]
    elif recording.unseen or any(compilation.before_capture for compilation in recording.compilations):
        lines = [f"dynascope: saw no compiling, only code that was compiled earlier (the dump is in {root})."]
    else:
        lines = [f"dynascope: nothing was compiled inside the block (the dump is in {root})."]
        if not functions:
            lines.append("torch.compile works at the first call: call the compiled function in the block.")
    lines += [f"Not seen: {text}" for text in recording.unseen[:_MOST_NAMES]]
    if functions:
        lines.append(f"Start with {some(functions)}")
    if recording.errors:
        lines.append(f"The compiler raised an error. See: dynascope why {shlex.quote(str(root))}")
    elif recording.exceptions:
        lines.append(f"Compiled code raised an exception. See: dynascope why {shlex.quote(str(root))}")
    lines += breakpoint_lines(recording)
    lines += observers_lines
    if recording.faults:
        first = recording.faults[0]
        lines.append(
            f"The dump is incomplete: {counted(len(recording.faults), 'fault')} of dynascope's own, "
            f"the first at {first.task} ({first.message.partition(chr(10))[0]})"
        )
    return "\n  ".join(lines)


def breakpoint_lines(recording: Recording) -> list[str]:
    steppable = [file for file in recording.files if file.steppable]
    frames = [file.path for file in steppable if not file.graph]
    graphs = [file.path for file in steppable if file.graph]
    return [
        f"Breakpoints work in {what}: {some(paths)}"
        for what, paths in (("transformed code", frames), ("compiled graphs", graphs))
        if paths
    ]


def some(names: list[str]) -> str:
    return listed(names, _MOST_NAMES if len(names) <= _MOST_NAMES else _MOST_NAMES - 1)
