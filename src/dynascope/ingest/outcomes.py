"""Graph breaks, skipped frames and the compiler's errors."""

from __future__ import annotations

import re
from typing import Any

from dynascope.builder import events
from dynascope.ingest import calls, kept
from dynascope.ingest.process import Compile, Process, handles, line_number
from dynascope.ingest.records import Record
from dynascope.parsers.breaks import DEPENDS_ON_DATA, parse_break
from dynascope.parsers.failures import FailureReader, runtime_value
from dynascope.parsers.tracebacks import read_frames
from dynascope.recording.model import CompilerError, GraphBreak, Location, RuntimeValue, SkippedFrame
from dynascope.text.names import RESUME_PREFIX

AT_LIMIT = re.compile(r"(\w+_limit) reached|Dynamo \w+ limit exceeded(?:.*exceeding the (\w+))?", re.DOTALL)
_LONGEST_TEXT = 20_000
_OPENING = re.compile(r"Graph break in user code at [^\n]*\n(?:Graph Break )?Reason: (?:Unsupported: )?")
_AFTER_MESSAGE = re.compile(
    r"\n(?:Stack variable source attribution:|User code traceback:|from user code:|Set TORCH)"
)
_TORCHS_TRACEBACK = re.compile(r"^(?:Traceback \(most recent call last\):|NoneType: None)", re.MULTILINE)
_UNSUPPORTED = re.compile(
    r"^torch\._dynamo\.exc\.Unsupported: (.*?)(?=\n\nThe above |\n\nDuring |\Z)", re.M | re.S
)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}(?=[>,;])")
_GIVING_UP = {"Unsupported", "UserError", "StepUnsupported", "RecompileLimitExceeded", "CacheLimitExceeded"}
_EFFECTS = {
    "Encountered graph break that we cannot resume from": "rest_eager",
    "Failed to handle graph break gracefully": "frame_eager",
}
_TRACED_LINE = re.compile(r"^ *# File: ([^\n]*?):(\d{1,9}) in (\S+), code: ([^\n]*)", re.M)
_UNLOGGED_ERROR = (
    "cause not known: a log has no message for torch.export or make_fx. This is the last line traced"
)
_UNLOGGED = "a graph break somewhere in this function; this torch logs neither its line nor its cause"


class _Compiled(set[tuple[str, str]]):
    """The file and name of each function that has met a break."""


class _Values(dict[str, RuntimeValue]):
    """Those known only at run time, by symbol. Each trace counts from u0 again."""


def _reader(process: Process) -> FailureReader:
    return FailureReader(process.sources.is_machinery, process.sources.quote, process.state(_Values))


@handles("create_unbacked_symbol")
def _note_value(process: Process, record: Record) -> None:
    own = [at for at in process.stack(record.data["user_stack"]) if not process.sources.is_machinery(at.file)]
    symbol, makers = str(record.data["symbol"]), [str(frame["name"]) for frame in record.data["stack"]]
    if process.compile_of(record).is_open and "wrap_fake_exception" not in makers:
        own = []  # A backend makes the same values again, far from any line of the user's.
    process.state(_Values)[symbol] = runtime_value(symbol, own[-1] if own else None, makers[-3:])
    kept.keep(process, record)


@handles("make_fx_fail_partial")
def _note_failed_trace(process: Process, record: Record) -> None:
    """All that a log has of a failed non-strict export."""
    if process.compile_of(record).is_open:
        return kept.keep(process, record)
    own = [each for each in _TRACED_LINE.findall(record.payload) if not process.sources.is_machinery(each[0])]
    error = CompilerError("Tracing failed", _UNLOGGED_ERROR)
    for file, line, name, code in own[-1:]:
        error.location = process.sources.quote(Location(file, int(line), name), code)
    process.emit(events.CompilerFailed(error, record.payload))


@handles("dynamo_graph_break_reason")
def _note_break(process: Process, record: Record) -> None:
    compile, opening = process.compile_of(record), _OPENING.match(record.payload)
    if not (opening and compile.is_open):  # It repeats a break that the compilation's error has too.
        return kept.keep(process, record)
    text = record.payload[opening.end() :]
    message = _AFTER_MESSAGE.split(text, 1)[0]
    if message.startswith("STORE_ATTR-caused") and (cause := _UNSUPPORTED.search(text)):
        message = cause[1]
    user_part = _TORCHS_TRACEBACK.split(text.partition("\nUser code traceback:")[2], 1)[0]
    effect = next((effect for words, effect in _EFFECTS.items() if message.startswith(words)), "resumed")
    _add_break(process, compile, message, _quoted(process, user_part), effect)
    _explain(process, compile.breaks[-1], text)


def _explain(process: Process, found: GraphBreak, text: str) -> None:
    if DEPENDS_ON_DATA.search(found.reason):
        _reader(process).explain_break(found, text)
    # Older releases do not name it.
    if "in speculate_subgraph" in text and not found.enclosing:
        is_checkpointed = any("checkpoint" in process.sources.line(at) for at in found.stack[:-1])
        found.enclosing = "torch.utils.checkpoint.checkpoint" * is_checkpointed


def _quoted(process: Process, traceback: str) -> list[Location]:
    return [process.sources.quote(*frame) for frame in read_frames(traceback)]


def _add_break(process: Process, compile: Compile, message: str, stack: list[Location], effect: str) -> None:
    found = parse_break(_ADDRESS.sub("", message[:_LONGEST_TEXT]))
    found.compilation, found.effect = compile.id, effect
    compiled, start = process.state(_Compiled), compile.start
    if start:
        compiled.add(calls.code_of(start))
        stack = stack or [start]
    own = [at for at in stack if not process.sources.is_machinery(at.file)]
    # torch prints the stack from the program's start. Only the last call before compiled code matters.
    first = next((n for n, at in enumerate(own) if calls.code_of(at) in compiled), len(own))
    own = own[max(first - 1, 0) :]
    found.location = next(reversed(own or stack), None)
    found.stack = own if own[-1:] == stack[-1:] else own + stack[-1:]
    compile.breaks.append(found)


def report(process: Process, compile: Compile, metrics: dict[str, Any]) -> None:
    error = _error(process, compile, metrics) if metrics.get("fail_type") else None
    skip: tuple[str, str] | None = None
    if error and error.type in _GIVING_UP and AT_LIMIT.match(error.message):
        error, skip = (
            None,
            ("recompile_limit", "it hit the recompile limit; calls that fit no cache entry run eagerly"),
        )
    elif error and error.type in _GIVING_UP:
        found = _break_behind(process, compile, error, metrics)
        error.message = found.reason
        if found.effect != "error":
            error = None
        if found.effect == "frame_eager":
            skip = _skip_for(found)
    elif error:
        error.suppressed = bool(metrics.get("config_suppress_errors"))
        skip = ("error", f"the compiler failed with {error.type}") if error.suppressed else None
    elif "guards" in compile.latest:
        _add_unlogged_breaks(process, compile, metrics)
    elif compile.breaks:  # Older releases give up on a frame without an error only for this.
        compile.breaks[-1].effect, compile.breaks[-1].obstacle = "frame_eager", "loop"
        skip = _skip_for(compile.breaks[-1])
    elif compile.function and not (compile.stages or compile.function.name.startswith(RESUME_PREFIX)):
        skip = "no_operators", "Dynamo found nothing in it to compile"
        if not _logs_breaks(metrics):
            skip = "other", "it has a graph break that Dynamo cannot resume from, or nothing to compile"
    if not _logs_breaks(metrics):
        process.emit(events.RanUnseen("some graph breaks, and the lines of all: torch logs them from 2.6 on"))

    for found in compile.breaks:
        process.emit(events.BreakMet(found))
    if error:
        process.emit(events.CompilerFailed(error))
    # `inner` is torch's frame around one of its own modules.
    if (
        skip
        and (at := compile.start)
        and (at.function == "inner" or not process.sources.is_machinery(at.file))
    ):
        process.emit(events.FrameSkipped(SkippedFrame(at.function, skip[1], skip[0], compile.id, at)))


def _logs_breaks(metrics: dict[str, Any]) -> bool:
    """The release that began to log them also began to count time in microseconds."""
    return "dynamo_cumulative_compile_time_us" in metrics


def _skip_for(found: GraphBreak) -> tuple[str, str]:
    where = "inside a loop" if found.obstacle == "loop" else "that Dynamo cannot resume from"
    return "graph_break", f"it has a graph break {where}"


def _error(process: Process, compile: Compile, metrics: dict[str, Any]) -> CompilerError:
    traceback = compile.latest["error"].payload if "error" in compile.latest else ""
    stack = _quoted(process, traceback.partition("\nfrom user code:")[2])
    if not stack and (file := metrics.get("fail_user_frame_filename")):
        stack = [
            process.sources.quote(Location(str(file), line_number(metrics.get("fail_user_frame_lineno"))))
        ]
    own = [at for at in stack if not process.sources.is_machinery(at.file)] or stack
    error = CompilerError(
        type=re.sub(r".*\.|'>$", "", str(metrics["fail_type"])[:200]),  # Older releases print the class.
        message=_AFTER_MESSAGE.split(str(metrics.get("fail_reason") or ""), 1)[0].strip()[:_LONGEST_TEXT],
        compilation=compile.id,
        location=own[-1] if own else compile.start,
        traceback=_ADDRESS.sub("", traceback)[-_LONGEST_TEXT:],
    )
    _reader(process).place_error(error, traceback or str(metrics.get("fail_reason") or ""), stack)
    return error


def _break_behind(
    process: Process, compile: Compile, error: CompilerError, metrics: dict[str, Any]
) -> GraphBreak:
    """The break at which Dynamo gave up. Only newer releases log it, and only if they go on eagerly."""
    is_logged = bool(compile.breaks) and compile.breaks[-1].location == error.location
    if compile.breaks and (is_logged or compile.breaks[-1].effect == "frame_eager"):
        compile.breaks[-1].effect = "frame_eager"
        return compile.breaks[-1]
    message = error.message
    if "GenericContextWrappingVariable" in message.partition("\n")[0]:
        message = "\n".join([*_UNSUPPORTED.findall(error.traceback)[:-1][-1:], message])
    release = tuple(map(int, re.findall(r"\d{1,4}", process.torch_version)[:2]))
    traced = _quoted(process, error.traceback.partition("\nfrom user code:")[2])
    ends = [calls.caller(process, compile, metrics), *traced, None if traced else error.location]
    stack = list(filter(None, ends))
    _add_break(process, compile, message, stack, "error" if release >= (2, 13) else "frame_eager_or_error")
    _explain(process, compile.breaks[-1], error.traceback or message)
    return compile.breaks[-1]


def _add_unlogged_breaks(process: Process, compile: Compile, metrics: dict[str, Any]) -> None:
    """Dynamo traces a frame again after a break, and says why in its metrics."""
    if not metrics and compile.latest["guards"].header.get("attempt"):
        _add_break(process, compile, _UNLOGGED, [], "resumed")
    for reason in sorted(map(str, metrics.get("restart_reasons") or ())):
        if reason.startswith("Unknown fail_and_restart"):
            if not any(found.effect == "rest_eager" for found in compile.breaks):
                _add_break(process, compile, _UNLOGGED, [], "rest_eager")
        elif not (_logs_breaks(metrics) or compile.breaks or reason == "<unknown>"):
            _add_break(process, compile, reason, [], "resumed")
