"""Handles the events of Dynamo's frames: functions, compilations, their code and their guards."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from dynascope.builder import events, full_code
from dynascope.builder.draft import Draft
from dynascope.builder.headers import header
from dynascope.parsers.metrics import stage_seconds
from dynascope.recording.labels import is_wrapper, wrapper_name
from dynascope.recording.model import Compilation, Function, Instruction, Location, TransformedCode
from dynascope.text.names import RESUME_PREFIX, identifier
from dynascope.text.terminal import listed

_NEAR = 256  # A compilation's look-ups are among the latest.


def add_function(draft: Draft, event: events.FunctionSeen) -> Function:
    name = draft.numbered(f"{identifier(event.name)}_{{}}")
    function = draft.functions[name] = Function(name, event.name, event.location, event.last_line)
    draft.recording.functions.append(function)
    return function


def add_resume(draft: Draft, event: events.ResumeFound) -> None:
    compilation, texts = draft.compilations[event.compilation], draft.state(full_code.Texts)
    function = draft.functions[event.function]
    if function.id not in compilation.resumes:
        draft.changing(compilation).resumes.append(function.id)
    if event.shown_as:
        texts.resume_names.setdefault(function.id, {})[event.shown_as] = None
    if not function.resume_of and function.id != compilation.function:
        draft.changing(function).resume_of = compilation.function
        texts.resume_source[function.id] = event.source


def begin_compilation(draft: Draft, event: events.CompilationBegan) -> Compilation:
    repeats = int(draft.numbered(f"{{}}#{event.compile_id}").partition("#")[0])
    name = f"{event.compile_id}#{repeats + 1}" if repeats else event.compile_id
    compilation = draft.compilations[name] = Compilation(name, event.function)
    compilation.before_capture, compilation.label = event.before_capture, event.label
    _relabel(draft, compilation)
    recording = draft.recording
    recording.compilations.append(compilation)
    if event.before_capture and recording.in_progress:
        # Oldest first, even if a recompile that is under way is what brought this entry up.
        recording.compilations.sort(key=lambda each: each.id in recording.in_progress)
        draft.journal.reorder()
    recording.in_progress.append(name)
    return compilation


class _Labels(defaultdict[str, dict[str, None]]):
    """By function, those of its compilations."""

    def __init__(self) -> None:
        super().__init__(dict)


def _relabel(draft: Draft, compilation: Compilation) -> None:
    labels = draft.state(_Labels)[compilation.function]
    if compilation.label and compilation.label not in labels:
        labels[compilation.label] = None
        draft.changing(draft.functions[compilation.function]).label = listed(list(labels), 2, " / ")


def write_transformed_code(draft: Draft, event: events.CodeTransformed) -> events.Written:
    compilation = draft.changing(draft.compilations[event.compilation])
    opening = _header(draft, compilation, event)
    file = draft.write(
        f"{event.name}.py",
        opening + event.text,
        "transformed_code",
        compilation=compilation.id,
        steppable=event.steppable,
    )
    shift = opening.count("\n")
    compilation.transformed = TransformedCode(
        file.path,
        event.error,
        verdict=event.verdict,
        globals=event.globals,
        literal=event.literal.split("\n")[:-1],
        links=[replace(link, line=link.line + shift) for link in event.links],
        original_bytecode=event.original_bytecode,
        bytecode=[Instruction(i.offset, i.text, i.line and i.line + shift) for i in event.bytecode],
    )
    draft.state(full_code.Texts).transformed[compilation.id] = event.text
    return events.Written(file.path, shift)


def _header(draft: Draft, compilation: Compilation, event: events.CodeTransformed) -> str:
    function = draft.functions[compilation.function]
    what = f"What Dynamo runs in place of {compilation.label or full_code.title(draft, function)}"
    if is_wrapper(function):
        what += f" and its {wrapper_name(function)}"
    if function.name.startswith(RESUME_PREFIX):
        what += ", which carries on after a graph break"
    breakpoints = "yes, on every backend. What runs is Dynamo's own bytecode, mapped onto these lines."
    if compilation.before_capture:
        breakpoints = "none; it was compiled before the capture. Call torch.compiler.reset() first."
    elif not event.steppable:
        breakpoints = "none; no running code points at this file."
    start = function.location
    lines = (
        [Location(start.file, line) for line in range(start.line, function.last_line + 1)] if start else []
    )
    return header(f"{what}, decompiled (compilation {compilation.id}). {event.standing}", lines, breakpoints)


def add_entry(draft: Draft, event: events.EntryMade) -> None:
    draft.changing(draft.compilations[event.compilation]).transformed = TransformedCode()


def set_settings(draft: Draft, event: events.SettingsSeen) -> None:
    draft.changing(draft.compilations[event.compilation]).settings = event.settings


def set_config(draft: Draft, event: events.ConfigSeen) -> None:
    draft.changing(draft.compilations[event.compilation]).config = event.config


def set_guards(draft: Draft, event: events.GuardsBuilt) -> None:
    compilation = draft.changing(draft.compilations[event.compilation])
    compilation.guards, compilation.guard_count = event.guards, len(event.guards)


def add_seconds(draft: Draft, event: events.MetricsLogged) -> None:
    compilation = draft.changing(draft.compilations[event.compilation])
    backends = [draft.graphs[name].backend for name in compilation.graphs]
    used_aot = event.used_aot or any(name.startswith(("aot", "inductor")) for name in backends)
    lookups = [each for each in draft.recording.cache_lookups[-_NEAR:] if each.compilation == compilation.id]
    hits = {each.cache for each in lookups} - {each.cache for each in lookups if each.outcome != "hit"}
    for stage, spent in stage_seconds(event.metrics, event.is_backward, used_aot, hits).items():
        compilation.seconds[stage] = round(compilation.seconds.get(stage, 0.0) + spent, 6)


def end_compilation(draft: Draft, event: events.CompilationEnded) -> None:
    compilation = draft.compilations[event.compilation]
    draft.recording.in_progress.remove(compilation.id)
    if compilation.transformed and compilation.transformed.file:
        draft.entries[compilation.function].append(compilation)
        full_code.refresh(draft, compilation)
