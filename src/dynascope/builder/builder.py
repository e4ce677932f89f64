"""The one recorder: applies events to a recording, and writes its files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from dynascope.builder import (
    events,
    frames,
    full_code,
    fusion,
    graph_size,
    graphs,
    kernels,
    outcomes,
    run,
    sizes,
    slow_steps,
    tunings,
)
from dynascope.builder.draft import Draft
from dynascope.recording import Writer

T = TypeVar("T")

_HANDLERS: dict[type, Callable[[Draft, Any], Any]] = {
    events.ProcessSeen: run.describe_process,
    events.SourceRead: run.copy_source,
    events.LogRead: run.describe_log,
    events.LogEnded: run.end_log,
    events.PhaseTimed: run.add_span,
    events.CacheAsked: run.add_lookup,
    events.FileMade: run.write_file,
    events.Logged: run.append_log,
    events.Noted: run.add_note,
    events.RanUnseen: run.add_unseen,
    events.EndedEarly: run.note_early_end,
    events.Faulted: run.add_fault,
    events.CheckBegan: run.add_check,
    events.FindingMade: run.add_finding,
    events.CallTimed: run.add_call_timings,
    events.GraphsTimed: run.set_graph_timings,
    events.Profiled: run.set_profiles,
    events.LoopsUnrolled: graph_size.add_loops,
    events.MemoryCounted: graphs.add_memory,
    events.PassTimed: slow_steps.add_pass,
    events.KernelBuilt: slow_steps.add_build,
    events.FunctionSeen: frames.add_function,
    events.ResumeFound: frames.add_resume,
    events.CompilationBegan: frames.begin_compilation,
    events.CodeTransformed: frames.write_transformed_code,
    events.EntryMade: frames.add_entry,
    events.SettingsSeen: frames.set_settings,
    events.ConfigSeen: frames.set_config,
    events.SymbolsSeen: sizes.set_symbols,
    events.GuardsBuilt: frames.set_guards,
    events.MetricsLogged: frames.add_seconds,
    events.CompilationEnded: frames.end_compilation,
    events.BreakMet: outcomes.add_break,
    events.BreakWorsened: outcomes.worsen_break,
    events.FrameSkipped: outcomes.add_skip,
    events.Recompiled: outcomes.add_recompile,
    events.LimitHit: outcomes.mark_limit,
    events.CompilerFailed: outcomes.add_error,
    events.ExceptionRaised: outcomes.add_exception,
    events.ErrorSwallowed: outcomes.swallow_error,
    events.GraphCaptured: graphs.add_graph,
    events.GraphDiscarded: graphs.discard_graph,
    events.GraphCalled: graphs.set_first_call,
    events.GraphPrinted: graphs.write_stage,
    events.StageMissed: graphs.add_unseen,
    events.PassesRan: graphs.add_passes,
    events.LoweringBegan: kernels.begin_lowering,
    events.LoweringPrinted: kernels.write_lowering,
    events.CodeGenerated: kernels.write_code,
    events.KernelTuned: tunings.set_tuning,
    events.CudaGraphMissed: outcomes.add_cuda_graph_gap,
}


class Builder:
    """Use it as `open`, then `apply` and `save` at will, then `finish` and `close`; it may then open again.

    It takes no lock: one thread at a time.
    """

    def __init__(self, writer: Writer) -> None:
        self.draft = Draft(writer)

    def open(self) -> None:
        self.draft.recording.complete = False
        self.draft.journal.open()

    def apply(self, event: events.Event[T]) -> T:
        result: T = _HANDLERS[type(event)](self.draft, event)
        return result

    def save(self) -> None:
        """Put all that has been applied on disk, where it outlives a kill."""
        self.draft.journal.flush()
        if run.note_masking(self.draft):
            self.draft.journal.flush()

    def finish(self) -> None:
        """Write the files that were put off."""
        full_code.write_stale(self.draft)
        fusion.write_pictures(self.draft)
        run.seal_logs(self.draft)
        self.save()

    def close(self, *, complete: bool = True) -> None:
        self.draft.recording.complete = complete
        self.draft.journal.close()
