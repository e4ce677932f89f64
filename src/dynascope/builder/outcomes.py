"""Handles graph breaks, skipped frames, recompiles and the compiler's errors."""

from __future__ import annotations

from dynascope.builder import events, sizes
from dynascope.builder.draft import Draft
from dynascope.builder.headers import as_comment, header


class _Skips(set[object]):
    pass


def add_break(draft: Draft, event: events.BreakMet) -> None:
    draft.recording.breaks.append(event.graph_break)


def worsen_break(draft: Draft, event: events.BreakWorsened) -> None:
    for found in reversed(draft.recording.breaks):
        if found.compilation == event.compilation:
            draft.changing(found).effect, found.obstacle = event.effect, event.obstacle or found.obstacle
            return


def add_skip(draft: Draft, event: events.FrameSkipped) -> None:
    skip, seen = event.skip, draft.state(_Skips)
    if (key := (skip.location, skip.name, skip.kind)) not in seen:
        seen.add(key)
        draft.recording.skips.append(skip)


def add_recompile(draft: Draft, event: events.Recompiled) -> None:
    for failure in event.recompile.failures:
        entry = draft.compilations.get(failure.entry)
        sizes.trace_to_entry(failure, entry.symbols if entry else [])
    draft.recording.recompiles.append(event.recompile)


def mark_limit(draft: Draft, event: events.LimitHit) -> None:
    for recompile in draft.recording.recompiles[-1:]:
        if recompile.compilation == event.compilation:
            draft.changing(recompile).hit_limit, recompile.limit = True, event.limit


def add_error(draft: Draft, event: events.CompilerFailed) -> None:
    error, text = event.error, event.partial_graph.strip()
    graphs = draft.compilations[error.compilation].graphs if error.compilation in draft.compilations else []
    if graphs and (stage := draft.graphs[graphs[-1]].stage("captured")):
        error.graph_file = stage.file
    elif text:
        content = header(
            "The graph that had been traced when the compiler failed.", [], "none; it never ran."
        )
        content += f"import torch\n\n\n{text}\n" if draft.is_python(text) else as_comment(f"{text}\n")
        name = draft.numbered("partial_graph_{}.py")
        error.graph_file = draft.write(name, content, "partial_graph", compilation=error.compilation).path
    draft.recording.errors.append(error)


def add_exception(draft: Draft, event: events.ExceptionRaised) -> None:
    new, known = event.exception, draft.recording.exceptions
    for position, old in enumerate(known):
        if (old.type, old.location, old.graph) == (new.type, new.location, new.graph):
            if new.uncaught:
                known[position] = new
                draft.journal.reorder()
            return
    known.append(new)


def swallow_error(draft: Draft, event: events.ErrorSwallowed) -> None:
    errors = draft.recording.errors
    for position in reversed(range(len(errors))):
        if errors[position].compilation != event.compilation:
            continue
        if event.is_routine:
            del errors[position]
            draft.journal.reorder()
        else:
            draft.changing(errors[position]).suppressed = True
        return


def add_cuda_graph_gap(draft: Draft, event: events.CudaGraphMissed) -> None:
    if event.gap not in draft.recording.cuda_graph_gaps:
        draft.recording.cuda_graph_gaps.append(event.gap)
