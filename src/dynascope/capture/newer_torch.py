"""Says what a dump lacks when torch is newer than any that dynascope was tested with.

A hook that such a torch no longer has is a fault, and is reported as one. A record that it has renamed
raises nothing, so the recording is held against what each compilation is known to leave.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from dynascope.builder import events
from dynascope.capture.closing import some
from dynascope.capture.observer import Observer
from dynascope.recording.model import Recording

NEWEST_TESTED = (2, 16)

_AOT_STAGES = {"captured": "the captured graph", "forward": "the forward graph"}
_INDUCTOR_STAGES = {
    "post_grad": "the post-grad graph",
    "ir_post_fusion": "Inductor's IR",
    "output_code": "Inductor's code",
}
_STAGES = {"aot_eager": _AOT_STAGES, "inductor": _AOT_STAGES | _INDUCTOR_STAGES}


class NewerTorch(Observer):
    def start(self) -> None:
        self._note = ""

    def publish(self) -> None:
        recording = self.session.recording
        if tuple(map(int, re.findall(r"\d+", recording.torch_version)[:2])) <= NEWEST_TESTED:
            return
        newest = ".".join(map(str, NEWEST_TESTED))
        opening = f"torch {recording.torch_version} is newer than {newest}, the newest that dynascope knows."
        missing = "; ".join(_missing(recording))
        self._note = f"{opening} " + (f"Missing: {missing}." if missing else "Nothing was found missing.")
        self.session.emit(events.Noted(self._note, replaces=opening))

    def summary(self) -> list[str]:
        return [self._note] if self._note else []


def _missing(recording: Recording) -> Iterator[str]:
    if tasks := list(dict.fromkeys(fault.task for fault in recording.faults)):
        yield f"what depends on {some(tasks)}"
    lacking: dict[str, list[str]] = {}
    for compilation in recording.compilations:
        if compilation.transformed and not compilation.guard_count:
            lacking.setdefault("the guards", []).append(compilation.function)
        if compilation.guard_count and not compilation.transformed:
            lacking.setdefault("the transformed code", []).append(compilation.function)
    failed = {error.compilation for error in recording.errors}
    for graph in recording.graphs:
        if graph.unseen or not graph.compilation or graph.compilation in failed:
            continue  # The manifest has its own reason for these.
        expected = dict(_STAGES.get(graph.backend, {}))
        if graph.stage("joint") or graph.stage("backward"):
            expected |= {"joint": "the joint graph", "backward": "the backward graph"}
        for kind, name in expected.items():
            if not graph.stage(kind):
                lacking.setdefault(name, []).append(graph.name)
    yield from (f"{what} of {some(owners)}" for what, owners in lacking.items())
