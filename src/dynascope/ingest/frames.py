"""A frame's compilation from start to end: its function, its guards and its metrics."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from dynascope.builder import events
from dynascope.ingest import calls, graphs, kept, outcomes, recompiles, symbols
from dynascope.ingest.process import Compile, Depth, Process, handles, line_number
from dynascope.ingest.records import Record
from dynascope.parsers import config
from dynascope.parsers.guard_tree import read_guards
from dynascope.parsers.guards import without_addresses
from dynascope.recording.model import Function, Location
from dynascope.text.names import RESUME_PREFIX, plain_name


class _Functions:
    """A frame id stands for one code object, until a reset starts the ids again."""

    def __init__(self) -> None:
        self.by_frame: dict[str, Function] = {}
        self.by_place: dict[Location | None, list[Function]] = {}
        self.taken: Counter[Location | None] = Counter()  # How many of those have a frame id now.
        self.broken: dict[tuple[str, str], list[Compile]] = {}  # Those with a break, by file and plain name.


@handles("str")
def _intern(process: Process, record: Record) -> None:
    file, number = record.data
    process.sources.intern(int(number), str(file))


@handles("torch_version")
def _note_version(process: Process, record: Record) -> None:
    process.torch_version = str(json.loads(record.payload)["pytorch_version"])


@handles("dynamo_start")
def _start(process: Process, record: Record) -> None:
    stack = process.stack(record.data["stack"])
    compile = process.compile_of(record)
    if not compile.is_open or compile.function:
        compile = _open(process, record)
    if process.is_oldest:  # Its stack ends before the function.
        compile.callers = stack
    else:
        compile.callers = stack[:-1]
        _identify(process, compile, stack[-1] if stack else None)


@handles("recompile_reasons")
def _note_reasons(process: Process, record: Record) -> None:
    """It comes before `dynamo_start`, and at the recompile limit without it."""
    compile = process.compile_of(record)
    if not compile.is_open or "reasons" in compile.latest:
        compile = _open(process, record)
    compile.latest["reasons"] = record


@handles("dynamo_cpp_guards_str", "dynamo_guards")
def _note_guards(process: Process, record: Record) -> None:
    process.compile_of(record).latest["guards"] = record
    process.is_oldest &= record.kind == "dynamo_guards"


@handles("chromium_event:precompile_load_guards")
def _note_precompiled(process: Process, record: Record) -> None:
    process.compile_of(record).latest["precompiled"] = record


@handles("dynamo_error")
def _note_error(process: Process, record: Record) -> None:
    process.compile_of(record).latest["error"] = record


@handles("compilation_metrics")
def _end(process: Process, record: Record) -> None:
    configs = _take_configs(record)
    metrics, compile = dict(record.data), process.compile_of(record)
    process.is_oldest = False
    process.torch_version = str(metrics.get("pytorch_version") or process.torch_version)
    process.python_version = str(metrics.get("python_version") or process.python_version).partition(" ")[0]
    if compile.is_open or (not compile.id and "/" in compile.torch_id):
        if compile.function is None:
            name, file = metrics.get("co_name"), metrics.get("co_filename")
            place = (
                Location(str(file), line_number(metrics.get("co_firstlineno")), str(name)) if name else None
            )
            _identify(process, compile, place)
        close(process, compile, metrics, configs)
        process.emit(events.MetricsLogged(compile.id, metrics, used_aot=compile.used_aot))
    kept.keep_settings(process, compile, configs)
    kept.keep(process, record)
    flush(process, compile)


@handles("bwd_compilation_metrics")
def _end_backward(process: Process, record: Record) -> None:
    _take_configs(record)
    compile = process.compile_of(record)
    kept.keep(process, record)
    if not compile.is_open:
        flush(process, compile)
    if compile.id:
        process.emit(events.MetricsLogged(compile.id, dict(record.data), is_backward=True))


def _take_configs(record: Record) -> dict[str, str]:
    """Cuts the settings out of a header, as JSON strings. They are most of a log, and seldom change."""
    text, rest, configs, start = record.header_text, [], {}, 0
    while (hint := text.find('_config": "{', start)) >= 0 and (end := text.find('}"', hint)) >= 0:
        opening = hint + len('_config": ')
        configs[text[text.rfind('"', 0, hint) + 1 : hint]] = text[opening : end + 2]
        rest += [text[start:opening], "null"]
        start = end + 2
    record.header_text = "".join([*rest, text[start:]])
    return configs


def _open(process: Process, record: Record) -> Compile:
    for earlier in list(process.waiting.values()):
        if not earlier.is_open:
            flush(process, earlier)
        elif earlier.torch_id == record.compile_id or process.is_oldest:
            abandon(process, earlier, is_over=process.is_oldest)
    compile = Compile(record.compile_id, is_open=True)
    process.compiles[compile.torch_id] = process.waiting[compile.torch_id] = compile
    process.has_open_recompile = not compile.torch_id.endswith("/0")
    return compile


def _identify(process: Process, compile: Compile, place: Location | None) -> None:
    functions = process.state(_Functions)
    frame, _, number = compile.torch_id.rpartition("/")
    frame = frame.rpartition("/")[2]
    if number == "0" and frame in functions.by_frame:
        functions.by_frame.clear()
        functions.taken.clear()
    function = functions.by_frame.get(frame)
    if function is None or (place and place != function.location):
        alike = functions.by_place.setdefault(place, [])
        if functions.taken[place] == len(alike):
            name = place.function if place else f"frame {frame}"
            alike.append(process.emit(events.FunctionSeen(name, place and process.sources.quote(place))))
        function = functions.by_frame[frame] = alike[functions.taken[place]]
        functions.taken[place] += 1
    compile.function, compile.is_open = function, True
    compile.id = process.emit(events.CompilationBegan(compile.torch_id, function.id)).id
    if function.name.startswith(RESUME_PREFIX) and (parent := _parent(functions, function)):
        process.emit(events.ResumeFound(parent.id, function.id))


def _parent(functions: _Functions, resume: Function) -> Compile | None:
    """The latest compilation of the same code that broke on the line in the resume function's name."""
    line, key = resume.name.rpartition("_")[2], calls.code_of(resume.location)
    others = [each for each in reversed(functions.broken.get(key, [])) if each.function is not resume]
    stacks = ((each, at) for each in others for found in each.breaks for at in found.stack)
    exact = (each for each, at in stacks if (at.file, str(at.line)) == (key[0], line))
    return next(exact, others[0] if others else None)


def close(process: Process, compile: Compile, metrics: dict[str, Any], configs: dict[str, str]) -> None:
    """Say how the compilation ended."""
    assert compile.function is not None
    process.emit(events.ConfigSeen(compile.id, config.logged(configs)))
    recompiles.report(process, compile, metrics, configs)
    outcomes.report(process, compile, metrics)
    if guards := compile.latest.get("guards"):
        process.emit(events.EntryMade(compile.id))
        recompiles.remember(process, compile, guards)
        if process.depth == Depth.ALL:
            with process.reading(guards):
                found = read_guards(guards.payload, process.sources.quote_shortened)
                for guard in found:
                    guard.code = without_addresses(guard.code)
                process.emit(events.GuardsBuilt(compile.id, found))
        broken = process.state(_Functions).broken.setdefault(calls.code_of(compile.start), [])
        broken[:] = [*broken[-63:], compile] if compile.breaks else broken
    symbols.report(process, compile)
    graphs.report(process, compile, metrics)
    process.emit(events.CompilationEnded(compile.id))
    compile.is_open = process.has_open_recompile = False
    compile.latest, compile.inputs = {}, []


def abandon(process: Process, compile: Compile, *, is_over: bool = False) -> None:
    """For a compilation whose end is not in the log. torch 2.3 logs no end, but for the guards."""
    if compile.function is None:
        _identify(process, compile, None)
    if "precompiled" in compile.latest and compile.function:  # torch logs no end for those.
        name = plain_name(compile.function.name)
        process.emit(events.RanUnseen(f"{name} came compiled from torch's precompile cache"))
        is_over = True
    if is_over or ("guards" in compile.latest and process.is_oldest):
        close(process, compile, {}, {})
    else:
        recompiles.report(process, compile, {}, {})
        for found in compile.breaks:
            process.emit(events.BreakMet(found))
        compile.is_open = False
    flush(process, compile)


def flush(process: Process, compile: Compile) -> None:
    graphs.report(process, compile, {})
    kept.write(process, compile)
    process.waiting.pop(compile.torch_id, None)
