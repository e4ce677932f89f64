"""Recompiles: which guard failed, on which values, and in which call."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from dynascope.builder import events
from dynascope.ingest import calls, kept, symbols
from dynascope.ingest.outcomes import AT_LIMIT
from dynascope.ingest.process import Compile, Process, handles
from dynascope.ingest.records import Record
from dynascope.parsers.guard_tree import place_in, read_guards
from dynascope.parsers.guards import split_comment
from dynascope.parsers.printed_graph import first_use
from dynascope.parsers.recompile_reasons import Call, bare, explain, split_reasons, tensor_facts
from dynascope.parsers.sizes import distance
from dynascope.parsers.tracebacks import read_frames
from dynascope.recording.model import Guard, GuardFailure, Location, Recompile
from dynascope.text.spelling import spell

MOST_ENTRIES = 16
"""How many of a function's latest cache entries are held against a call."""


@dataclass
class _Entry:
    id: str
    record: Record  # Of its guards, which are parsed only if the frame is compiled again.
    guards: list[Guard] | None = None


class _Entries(dict[str, dict[str, _Entry]]):
    """By function, then by torch's id."""


@handles("describe_tensor", "describe_source", "create_symbol", "chromium_event:automatic_dynamic")
def _note_input(process: Process, record: Record) -> None:
    if process.has_open_recompile:
        process.compile_of(record).inputs.append(record)
    if record.kind == "create_symbol":
        symbols.remember(process, record)
    kept.keep(process, record)


def remember(process: Process, compile: Compile, guards: Record) -> None:
    assert compile.function is not None
    entries = process.state(_Entries).setdefault(compile.function.id, {})
    if compile.torch_id.endswith("/0"):
        entries.clear()
    entries[compile.torch_id] = _Entry(compile.id, guards)
    if len(entries) > MOST_ENTRIES:
        del entries[next(iter(entries))]


def report(process: Process, compile: Compile, metrics: dict[str, Any], configs: dict[str, str]) -> None:
    assert compile.function is not None
    reasons = compile.latest.get("reasons")
    # Releases that log no reason still count the entries that the frame had.
    had_entries = metrics.get("cache_size", process.is_oldest and not compile.torch_id.endswith("/0"))
    call = Call()
    is_recompile = bool(reasons or had_entries)
    uses = _read_inputs(process, compile, call) if is_recompile else {}
    caller = calls.caller(process, compile, metrics)
    number = calls.number(process, compile, caller)
    if not is_recompile:
        return
    recompile = Recompile(compile.id, compile.function.id, call=number, caller=caller)
    if evidence := reasons or compile.latest.get("guards"):
        with process.reading(evidence):
            recompile.failures = _failures(process, compile, reasons.payload if reasons else "", call, uses)
    process.emit(events.Recompiled(recompile))
    if limit := AT_LIMIT.match(str(metrics.get("fail_reason") or "")):
        setting = limit[1] or limit[2] or "recompile_limit"
        value = re.search(rf'\\"{setting}\\": (\d+)', configs.get("dynamo", ""))
        process.emit(events.LimitHit(compile.id, f"{setting} = {value[1]}" if value else setting))


def _read_inputs(process: Process, compile: Compile, call: Call) -> dict[str, Location]:
    """Fills in `call`. Gives the line that first used each input that became symbolic."""
    tensors: dict[object, dict[str, Any]] = {}
    uses: dict[str, Location] = {}
    for record in compile.inputs:
        with process.reading(record):
            data = record.data
            if record.kind == "describe_tensor":
                tensors[data["describer_id"], data["id"]] = data
            elif record.kind == "describe_source" and (
                tensor := tensors.get((data["describer_id"], data["id"]))
            ):
                call.tensors.setdefault(bare(str(data["source"])), _facts(tensor))
            elif record.kind == "create_symbol":
                source = bare(str(data["source"]))
                call.numbers[source] = str(data["val"])
                used = [
                    at
                    for at in process.stack(data.get("user_stack") or [])
                    if not process.sources.is_machinery(at.file)
                ]
                uses.update({spell(source.partition(".size(")[0]): at for at in used[-1:]})
                if not any(map(calls.is_wrapper, compile.callers)):
                    compile.callers = process.stack(data.get("stack") or []) or compile.callers
            elif record.kind == "chromium_event":
                change = json.loads(record.payload)["args"]
                if change["dim_changed"] == "scalar" and re.fullmatch(r"-?\d[\d.e+-]*", str(change["new"])):
                    call.numbers[bare(str(change["name"]))] = str(change["new"])
    if guards := compile.latest.get("guards"):
        with process.reading(guards):
            call.guards = read_guards(guards.payload, process.sources.quote_shortened)
    for guard in call.guards:  # Older releases do not describe their inputs.
        if guard.code.startswith("check_tensor(") and bare(guard.subject) not in call.tensors:
            call.tensors[bare(guard.subject)] = tensor_facts(guard.code)
    return uses


def _facts(tensor: dict[str, Any]) -> dict[str, str]:
    """torch leaves out what is at its default."""
    device = ":".join(re.findall(r"='?(\w+)", str(tensor["device"])))  # From device(type='cuda', index=0).
    facts = {"shape": str(tensor["size"]), "dtype": str(tensor["dtype"]), "device": device}
    facts["requires_grad"] = str(bool(tensor.get("requires_grad")))
    return facts | ({"stride": str(tensor["stride"])} if tensor.get("stride") is not None else {})


def _failures(
    process: Process, compile: Compile, reasons: str, call: Call, uses: dict[str, Location]
) -> list[GuardFailure]:
    """Those of the entry that comes closest to the call. The others differ from it for older reasons too."""
    assert compile.function is not None
    entries = process.state(_Entries).get(compile.function.id, {})
    newest = list(reversed(entries))
    given = split_reasons(reasons) if reasons else [(each, "") for each in newest]
    candidates = []
    for position, (torch_id, reason) in enumerate(given):
        entry = entries.get(torch_id or "".join(newest[position : position + 1]))
        if entry and entry.guards is None:
            entry.guards = read_guards(entry.record.payload, process.sources.quote_shortened)
        guards = entry.guards or [] if entry else []
        failures = explain(reason, guards, call)
        unlike = len({g.subject for g in guards if g.code not in call.codes}) if call.guards else 0
        age = newest.index(torch_id) if torch_id in entries else position
        candidates.append(
            (
                (entry is None, distance(failures), unlike, age),
                entry.id if entry else torch_id,
                reason,
                failures,
            )
        )
    if not candidates:
        return []
    _, entry_id, reason, failures = min(candidates, key=lambda candidate: candidate[0])
    frames = [process.sources.quote(*frame) for frame in read_frames(reason)]
    own = [at for at in frames if not process.sources.is_machinery(at.file)]
    said = (
        own[-1]
        if own
        else place_in(split_comment(reason.partition("\n")[0])[1], process.sources.quote_shortened)
    )
    for failure in failures:
        failure.entry = entry_id
        failure.location = failure.location or uses.get(failure.subject)
    if failures and (first := failures[0]).kind != "global_state":
        first.location = said or first.location or _first_use(process, compile, call, first.subject)
    return failures


def _first_use(process: Process, compile: Compile, call: Call, subject: str) -> Location | None:
    """Older releases keep no guard's line. For an input of the graph, the graph shows it."""
    graph = next((record.payload for record in compile.stages if record.kind == "dynamo_output_graph"), "")
    tensors = (guard.subject for guard in call.guards if guard.kind == "TENSOR_MATCH")
    source = next((source for source in tensors if spell(source) == subject.partition(" and ")[0]), "")
    use = first_use(graph, source) if source else None
    return use and process.sources.quote(*use)
