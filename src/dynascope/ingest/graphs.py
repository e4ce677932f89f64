"""A compilation's graphs at each stage, and Inductor's code for them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any

from dynascope.builder import events
from dynascope.builder.headers import as_comment
from dynascope.ingest import kept
from dynascope.ingest.process import Compile, Depth, Process, handles
from dynascope.ingest.records import Record
from dynascope.parsers import caches
from dynascope.parsers.kernel_origins import trace_calls
from dynascope.parsers.printed_graph import Locate, as_python, read_nodes
from dynascope.parsers.tracebacks import read_frames
from dynascope.parsers.wrapper import Wrapper
from dynascope.recording.model import Location, Node
from dynascope.text.names import identifier
from dynascope.text.syntax import seems_python

_CAPTURED = "dynamo_output_graph"
_STAGES = {  # Kind and direction, by the record's label.
    _CAPTURED: ("captured", ""),
    "optimize_ddp_split_graph": ("ddp_split", ""),
    "optimize_ddp_split_child": ("ddp_part", ""),
    "before_pre_grad_graph": ("before_pre_grad", ""),
    "before_recompile_pre_grad": ("before_pre_grad", ""),
    "inductor_pre_grad_graph": ("before_pre_grad", ""),
    "after_pre_grad_graph": ("pre_grad", ""),
    "after_recompile_pre_grad": ("pre_grad", ""),
    "aot_joint_graph": ("joint", ""),
    "before_joint_graph": ("before_joint_passes", ""),
    "after_joint_graph": ("after_joint_passes", ""),
    "aot_forward_graph": ("forward", "forward"),
    "aot_inference_graph": ("forward", "forward"),
    "aot_backward_graph": ("backward", "backward"),
}
_LOWERED = {  # What Inductor logs for one direction, in this order, before its code.
    "fx_graph_runnable": "runnable",
    "before_post_grad_graph": "before_post_grad",
    "before_recompile_post_grad": "before_post_grad",
    "after_post_grad_graph": "post_grad",
    "after_recompile_post_grad": "post_grad",
    "inductor_post_grad_graph": "post_grad",
    "inductor_output_code": "output_code",
}
_ABOUT_CODE = {
    "inductor_provenance_tracking_node_mappings": "provenance",
    "inductor_provenance_tracking_kernel_stack_traces": "kernel_stacks",
    "inductor_triton_kernel_to_post_grad_nodes": "kernel_nodes",
    "inductor_collective_schedule": "collectives",
}
# The script is read at any depth, since it may name secrets.
_SIGNS_OF_AOT = ("aot_forward_graph", "aot_inference_graph", "fx_graph_runnable")
_REPLAYED = "torch's cache replayed it, so its comments may name another program's lines."


@dataclass
class _Lowering:
    """Inductor's records for one direction of a graph, by role."""

    records: dict[str, Record] = field(default_factory=dict)

    def text(self, role: str) -> str:
        return self.records[role].payload if role in self.records else ""


@handles(_CAPTURED)
def _note_capture(process: Process, record: Record) -> None:
    compile = process.compile_of(record)
    if compile.is_open:  # Dynamo throws a graph away when it traces the frame again.
        compile.stages.clear()
    compile.stages.append(record)


@handles(*_SIGNS_OF_AOT)
def _note_aot(process: Process, record: Record) -> None:
    process.compile_of(record).used_aot = True
    if process.depth == Depth.ALL:
        _note_stage(process, record)


@handles("inductor_output_code", "inductor_collective_schedule", depth=Depth.CODE)
@handles(*{*_STAGES, *_LOWERED, *_ABOUT_CODE} - {_CAPTURED, *_SIGNS_OF_AOT}, depth=Depth.ALL)
def _note_stage(process: Process, record: Record) -> None:
    process.compile_of(record).stages.append(record)


@handles(*caches.RECORDS)
def _note_lookup(process: Process, record: Record) -> None:
    compile = process.compile_of(record)
    lookup = caches.read_lookup(record.name, record.payload, compile.id)
    process.emit(events.CacheAsked(lookup))
    compile.was_replayed |= lookup.outcome == "hit"
    kept.keep(process, record)


def report(process: Process, compile: Compile, metrics: dict[str, Any]) -> None:
    """Use the records that have gathered since the compilation began, or since it ended."""
    records, compile.stages = compile.stages, []
    # Newer releases log a graph that does nothing, and then give it to no backend.
    is_dropped = metrics.get("graph_op_count") == 0 and metrics.get("backend_compile_time_s", 0) is None
    if not records or (is_dropped and [record.label for record in records] == [_CAPTURED]):
        return
    if not (compile.graph and compile.torch_id):
        is_inductor = any(r.label in _LOWERED for r in records) or metrics.get("inductor_compile_time_s")
        name = f"graph_{identifier(compile.id)}" if compile.id else "graph_of_no_frame_{}"
        compile.graph = process.emit(
            events.GraphCaptured(name, compile.id, "inductor" if is_inductor else "")
        ).name
    for item in _grouped(records) if process.depth >= Depth.CODE else ():
        if isinstance(item, Record):
            with process.reading(item):
                _write_stage(process, compile, item.payload, *_STAGES[item.label])
        else:
            with process.reading(list(item.records.values())[-1]):
                _write_lowering(process, compile, item)
    compile.was_replayed = False


def _grouped(records: list[Record]) -> Iterator[Record | _Lowering]:
    lowering = _Lowering()
    for record in records:
        role = _LOWERED.get(record.label) or _ABOUT_CODE.get(record.label)
        is_next = record.label in _LOWERED and (role in lowering.records or "output_code" in lowering.records)
        if lowering.records and (role is None or is_next):
            yield lowering
            lowering = _Lowering()
        if role is None:
            yield record
        else:
            lowering.records[role] = record
    if lowering.records:
        yield lowering


def _locator(process: Process, compile: Compile, kind: str) -> Locate:
    """The captured graph is always traced afresh. A replayed line counts only if it is found there."""
    if kind == "captured" or not compile.was_replayed:
        return process.sources.quote
    places: dict[tuple[str, str], set[Location]] = {}
    for node in compile.captured:
        for at in node.stack:
            places.setdefault((at.function, process.sources.line(at)), set()).add(at)

    def locate(location: Location, code: str) -> Location | None:
        alike = places.get((location.function, code), set())
        return location if location in alike else next(iter(alike)) if len(alike) == 1 and code else None

    return locate


def _write_stage(
    process: Process, compile: Compile, text: str, kind: str, direction: str, origins: Any = None
) -> list[Node]:
    text = as_python(text)
    nodes, inner = (
        read_nodes(text, _locator(process, compile, kind)) if process.depth == Depth.ALL else ([], [])
    )
    if kind == "captured":
        compile.captured = [*nodes, *inner]
    captured = {node.name: node for node in compile.captured} if origins else {}
    for node in nodes if origins else ():
        node.origins = [name for name in origins.get(node.name, ()) if name in captured]
        node.stack = node.stack or next((captured[name].stack for name in node.origins), [])
    if not seems_python(text):
        text = as_comment(text)
    places = list(dict.fromkeys(at for node in nodes for at in node.stack))
    remark = _REPLAYED if compile.was_replayed and kind != "captured" else ""
    inner = inner if kind == "captured" else []
    process.emit(events.GraphPrinted(compile.graph, kind, direction, text, nodes, inner, places, remark))
    return nodes


def _write_lowering(process: Process, compile: Compile, lowering: _Lowering) -> None:
    graph, code = compile.graph, lowering.text("output_code")
    said = re.match(r"\s*# AOT ID: \[[^\]\n]*_(forward|inference|backward)", code)
    is_backward = said[1] == "backward" if said else "tangents_1" in lowering.text("post_grad") + code
    direction = "backward" if is_backward or (not said and compile.id and not compile.is_open) else "forward"
    number = process.emit(events.LoweringBegan(graph, direction))
    provenance = json.loads(lowering.text("provenance") or "{}")
    nodes: list[Node] = []
    if text := lowering.text("before_post_grad"):
        _write_stage(process, compile, text, "before_post_grad", direction)
    if text := lowering.text("post_grad"):
        nodes = _write_stage(process, compile, text, "post_grad", direction, provenance.get("postToPre"))
    if text := lowering.text("runnable"):
        process.emit(events.LoweringPrinted(graph, number, "runnable", text))
    if not code:
        return
    logged = provenance.get("cppCodeToPost") or json.loads(lowering.text("kernel_nodes") or "{}")
    stacks, locate = json.loads(lowering.text("kernel_stacks") or "{}"), _locator(process, compile, "code")

    def traced(handles: list[str]) -> list[events.FusedNode]:
        """torch may log a backward kernel's stacks without its nodes."""
        texts = dict.fromkeys(text for handle in handles for text in stacks.get(handle, ()))
        found = (list(filter(None, starmap(locate, read_frames(text)))) for text in texts)
        return [events.FusedNode("", "", stack) for stack in found if stack]

    wrapper = Wrapper(code)
    calls = [
        events.KernelCall(
            origin.callee,
            origin.function,
            groups=[list(map(_fused, origin.nodes))],
            captured=list(map(_fused, origin.captured)) or ([] if origin.nodes else traced(origin.handles)),
        )
        for origin in trace_calls(wrapper, nodes, compile.captured, logged)
    ]
    collectives = json.loads(text) if (text := lowering.text("collectives")) else None
    schedule = events.Schedule(calls, collectives=collectives and list(map(str, collectives)))
    process.emit(events.CodeGenerated(graph, number, f"{code}\n", schedule))
    if unknown := sum(not (call.groups[0] or call.captured) for call in calls):
        cure = "" if logged else " (on a recent torch, INDUCTOR_PROVENANCE=1 logs them)"
        process.emit(
            events.StageMissed(
                graph, f"The lines of {unknown} of the {direction} graph's {len(calls)} kernels{cure}."
            )
        )


def _fused(node: Node) -> events.FusedNode:
    return events.FusedNode(node.name, node.target, node.stack)
