"""Handles the events of FX graphs, and writes each stage's file."""

from __future__ import annotations

from dynascope.builder import events, graph_size
from dynascope.builder.draft import Draft
from dynascope.builder.headers import header
from dynascope.recording.model import Graph, Stage
from dynascope.text.names import identifier

_ONLY_ON_AOT_EAGER = 'none here. With backend="aot_eager", this graph takes them.'
# The part of the file's name, what the graph is, and what to say of breakpoints if it takes none.
_STAGES = {
    "captured": (
        "Captured_Graph",
        "The graph that Dynamo captured",
        'none here. With backend="eager", this graph takes them.',
    ),
    "backend": ("Backend_graph", "The graph that the backend made of the captured one", "none."),
    "published": ("", "A graph that the backend published", "none."),
    "ddp_split": ("DDP_split", "The captured graph, cut at DDP's buckets", "none."),
    "ddp_part": ("DDP_part", "One of the parts that DDP's optimizer compiles apart", "none."),
    "before_pre_grad": ("BEFORE_PRE_GRAD", "The graph before Inductor's pre-grad passes", "none."),
    "pre_grad": ("AFTER_PRE_GRAD", "The graph after Inductor's pre-grad passes", "none."),
    "before_joint_passes": ("BEFORE_JOINT", "The graph before Inductor's joint passes", "none."),
    "after_joint_passes": ("AFTER_JOINT", "The graph after Inductor's joint passes", "none."),
    "joint": (
        "Joint_graph",
        "The forward and backward passes as one graph, before they are split",
        "none; it never runs.",
    ),
    "forward": ("Forward_graph", "The forward graph, in ATen operators", _ONLY_ON_AOT_EAGER),
    "backward": ("Backward_graph", "The backward graph, in ATen operators", _ONLY_ON_AOT_EAGER),
    "before_post_grad": ("BEFORE_POST_GRAD", "The {} graph before Inductor's passes", "none; it never runs."),
    "post_grad": (
        "AFTER_POST_GRAD",
        "The {} graph after Inductor's passes",
        "none; it never runs. Its kernel file takes them.",
    ),
}


def add_graph(draft: Draft, event: events.GraphCaptured) -> Graph:
    name = draft.numbered(event.name) if "{}" in event.name else event.name
    graph = draft.graphs[name] = Graph(name, event.compilation, event.backend, options=event.options)
    draft.recording.graphs.append(graph)
    if event.compilation:
        draft.changing(draft.compilations[event.compilation]).graphs.append(name)
    return graph


def discard_graph(draft: Draft, event: events.GraphDiscarded) -> None:
    graph = draft.graphs.pop(event.graph)
    draft.changing(draft.compilations[graph.compilation]).graphs.remove(graph.name)
    draft.recording.graphs.remove(graph)
    for file in [file for file in draft.recording.files if file.graph == graph.name]:
        draft.writer.remove(file)
    draft.journal.reorder()


def set_first_call(draft: Draft, event: events.GraphCalled) -> None:
    draft.changing(draft.graphs[event.graph]).first_call = event.call


def add_unseen(draft: Draft, event: events.StageMissed) -> None:
    draft.changing(draft.graphs[event.graph]).unseen.append(event.text)


def add_passes(draft: Draft, event: events.PassesRan) -> None:
    graph = draft.changing(draft.graphs[event.graph])
    graph.passes += event.changes
    graph.passes_run += event.count


def add_memory(draft: Draft, event: events.MemoryCounted) -> None:
    draft.changing(draft.graphs[event.graph]).memory.append(event.memory)


def write_stage(draft: Draft, event: events.GraphPrinted) -> tuple[Stage, events.Written]:
    graph = draft.changing(draft.graphs[event.graph])
    label, what, breakpoints = _STAGES[event.kind]
    if event.title:
        label, what = identifier(event.title), f"{what} as {{1!r}}"
    if graph.backend == "export":
        what, breakpoints = "The graph that torch.export made", "none."
    if event.steppable:
        breakpoints = f"yes, this is the code that runs on the {graph.backend} backend."
    what = (
        f"{what.format(event.direction, event.title)} ({graph.name}, backend {graph.backend or 'unknown'})."
    )
    opening = header(f"{what} {event.remark}", event.locations, breakpoints)
    name = event.replaces or draft.numbered(f"{graph.name}.{label}.{{}}.py")
    path = draft.write(
        name, opening + event.text, event.kind, graph=graph.name, steppable=event.steppable
    ).path
    stage = next((stage for stage in graph.stages if stage.file == path), None)
    if stage is None:
        graph.stages.append(stage := Stage(event.kind, event.direction, path, title=event.title))
    stage.nodes, stage.inner_nodes = event.nodes, event.inner_nodes
    if event.kind == "captured" and not event.replaces:
        graph_size.explain(graph, stage)
    shift = opening.count("\n")
    for node in stage.nodes:
        node.line += shift if node.line else 0
    return stage, events.Written(path, shift)
