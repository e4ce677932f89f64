"""What the evidence on a graph break says: who made and who needed a value, what it cost, and its fix."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from dynascope.analysis import needs
from dynascope.analysis.break_causes import BreakCause, break_cause
from dynascope.analysis.break_fixes import SCALARS, SHAPES, Fix, fix
from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.recording.model import GraphBreak, Location

_NEARBY = 50
_BY_USE = {
    "check": "assert_async",
    "shortcut": "drop_shortcut",
    "loop": "loop_outside",
    "select": "select",
    "text": "read_outside",
}
_OPERATORS_RULES = re.compile(
    r"torch/(_refs|_decomp|_prims|_meta_registrations|_inductor|nn/modules/container)"
)
_TORCHS_WRAPPERS = re.compile(
    r"torch[./](optim|distributed|nn[./]parallel)[./]|OptimizerVariable|Optimizer\."
)
_DEFERRABLE = re.compile(
    r"builtin print \[(<class '[\w.]+\.(\w*Constant|Tensor|StringFormat)Variable'>(, )?)*\] False"
)
_BEYOND_SETTINGS = re.compile(r"aten\.(equal|allclose)|non-integer|[Nn]o meta kernel")
_DOUBT = ". If Python needs the number later, that only moves the break; `dynascope try` finds out"
_EMPTINESS = re.compile(r"(Eq|Ne)\((\d+\*)?u\d+, 0\)|(\d+\*)?u\d+ (> 0|<= 0|< 1|>= 1)")
_STANDARD = re.compile(
    r"(time|datetime|os|posix|sys|io|_io|uuid|json|gc|threading|_thread|_?random|builtins)\b|\w+$"
)


@dataclass
class Fact:
    """One piece of evidence, shown as `label: place text`."""

    label: str
    text: str = ""
    place: Place | None = None


@dataclass
class Advice:
    facts: list[Fact] = field(default_factory=list)
    fix: Fix = field(default_factory=Fix)
    normal: str = ""  # Why it needs no fix, if it needs none.


def advise(part: Part, found: GraphBreak, cause: BreakCause) -> Advice:
    if normal := _why_normal(part, found, cause):
        return Advice(normal=normal)
    if cause.kind == "validation":
        return Advice(fix=fix("skip_validation"))
    if "one_hot" in found.reason:
        return Advice(fix=fix("count_classes"))
    inside = inside_torch(found)
    facts = [
        Fact(f"{value.kind} made at", _meaning(value.symbol, found), part.places.at(value.location))
        for value in found.values
        if value.location and (value.location != found.location or len(found.values) > 1)
    ]
    if inside and _is_read_by_torch(found, cause, part.places.name(inside.file)):
        return Advice([*facts, Fact("needed at", "", part.places.at(inside))], fix("call_outside"))
    if cause.kind.startswith("data_dependent"):
        if not facts and found.location and (line := needs.assignment_tested(*_lines(part, found))):
            facts.append(Fact("value made at", "", part.places.at(replace(found.location, line=line))))
        return Advice(facts, _for_decision(part, found, cause))
    if cause.kind in ("item", "tolist", "dynamic_output_shape"):
        return _for_read(part, found, cause)
    if cause.kind in ("print", "logging") and _shows_a_read_value(part, found):
        return Advice(facts, fix("read_outside"))
    if cause.kind == "exception":
        facts.append(Fact("raised", found.context.removeprefix("raised exception ")))
    return Advice(facts, _for_call(found, cause, inside))


def inside_torch(found: GraphBreak) -> Location | None:
    return found.inside or (found.stack[-1] if found.stack and found.stack[-1] != found.location else None)


def _meaning(symbol: str, found: GraphBreak) -> str:
    return (
        f"(as {symbol}; torch cannot decide {found.condition})" if symbol not in ("", found.condition) else ""
    )


def _is_read_by_torch(found: GraphBreak, cause: BreakCause, file: str) -> bool:
    """Whether torch's function reads the tensor itself, as opposed to being given a number."""
    is_read_there = all(value.location == found.location for value in found.values) or not found.condition
    is_about_data = cause.kind.startswith("data_dependent") or cause.kind == "item"
    return is_about_data and is_read_there and not _OPERATORS_RULES.match(file)


def _why_normal(part: Part, found: GraphBreak, cause: BreakCause) -> str:
    if found.effect != "resumed" or cause.kind not in ("explicit", "disabled", "unsupported_call"):
        return ""
    inside = inside_torch(found)
    where = f"{found.context[:500]} {part.places.name(inside.file) if inside else ''}"
    if not (_TORCHS_WRAPPERS.search(where) or (cause.kind == "explicit" and inside)):
        return ""
    if not re.search("optim", where, re.I):
        return "torch keeps this code of its own out of the graph on purpose"
    steps = (part.function(c.function) for c in part.recording.compilations if c.graphs)
    is_compiled = any("step" in f.name and f.location and part.in_torch(f.location) for f in steps)
    said = "torch keeps its wrappers around an optimizer's step, a scheduler's too, out of the graph"
    return said + (", and the step itself is compiled" if is_compiled else "")


def _lines(part: Part, found: GraphBreak) -> tuple[list[str], int]:
    return (part.dump.source_lines(found.location.file), found.location.line) if found.location else ([], 0)


def _for_decision(part: Part, found: GraphBreak, cause: BreakCause) -> Fix:
    is_size = bool(found.values) and all(value.kind == "size" for value in found.values)
    tests_emptiness = is_size and bool(_EMPTINESS.fullmatch(found.condition))
    use = needs.use_at(*_lines(part, found), tests_emptiness=tests_emptiness)
    if not use and cause.kind != "data_dependent_branch":
        can_state = found.values and re.search(r"[<>]|Eq|Ne", found.condition)
        return fix("state_condition", found.condition) if can_state else Fix()
    return _for_use(use or "select", is_size)  # Such as `a and b`, or `max(a, b)`.


def _for_use(use: str, is_size: bool, also: str = "") -> Fix:
    if is_size and use in ("select", "check"):
        return fix("mask" if use == "select" else "read_outside")
    return fix(_BY_USE.get(use, "branch_outside"), also=also if use == "shortcut" else "")


def _for_read(part: Part, found: GraphBreak, cause: BreakCause) -> Advice:
    """The setting that captures it only moves the break, if Python then needs the result."""
    is_size = cause.kind == "dynamic_output_shape"
    name, setting = (SHAPES, "capture_shapes") if is_size else (SCALARS, "capture_scalars")
    compilation = part.compilations.get(found.compilation)
    is_set = bool(compilation and compilation.config.get(name) == "True")
    use = needs.first_use(*_lines(part, found), of_size=is_size)
    facts = []
    if use and found.location and use.line != found.location.line:
        label = (
            f"its {'size' if is_size else 'value'} {'may be' if use.kind == 'unknown' else 'is'} needed at"
        )
        facts.append(Fact(label, "", part.places.at(replace(found.location, line=use.line))))
    if use and use.kind != "unknown":
        return Advice(facts, _for_use(use.kind, is_size, "" if is_set or not is_size else setting))
    if is_set or _BEYOND_SETTINGS.search(f"{found.reason} {found.context}"):
        return Advice(facts, fix("mask" if is_size else "keep_tensor"))
    given = fix(setting)
    return Advice(facts, given._replace(text=given.text + _DOUBT) if use else given)


def _shows_a_read_value(part: Part, found: GraphBreak) -> bool:
    """Whether an earlier break read the number that this line prints. Deferring it would leave that one."""
    lines, line = _lines(part, found)
    reads = {
        other.location.line
        for other in part.recording.breaks
        if other.location and found.location and other.location.file == found.location.file
        if line - _NEARBY <= other.location.line <= line and break_cause(other).kind == "item"
    }
    return any(needs.first_use(lines, read, of_size=False) == ("text", line) for read in reads)


def _for_call(found: GraphBreak, cause: BreakCause, inside: Location | None) -> Fix:
    if cause.kind == "print":
        return fix("defer_print" if _DEFERRABLE.match(found.context) and not found.enclosing else "silence")
    if cause.kind == "unsupported_call":
        is_pythons = inside or _STANDARD.match(cause.callee) or cause.callee.startswith("torch")
        return fix("call_outside" if is_pythons else "custom_op")
    if cause.kind in ("explicit", "disabled") and inside:
        return Fix()
    if found.reason.startswith("Attempted to wrap RNN"):
        return fix("call_outside")
    plain = {
        "logging": "silence",
        "backward": "backward_outside",
        "side_effect": "effect_outside",
        "explicit": "remove_break",
        "disabled": "remove_disable",
    }
    return fix(plain[cause.kind]) if cause.kind in plain else Fix()


def costs(part: Part, breaks: list[GraphBreak]) -> list[str]:
    """What ran eagerly because of these meetings with one break, beyond what their effect says."""
    said = []
    enclosing = next((found.enclosing for found in breaks if found.enclosing and found.effect != "error"), "")
    if "checkpoint" in enclosing:
        said.append(
            "all of the checkpointed function runs eagerly, in the forward pass and again in backward"
        )
    elif enclosing:
        said.append(f"the whole call of {enclosing} is left out of the graph")
    recording = part.recording
    # Where the program raised an exception itself, there was nothing more to run.
    for found in {
        (b.compilation, b.training): b for b in breaks if b.reason != "Observed exception"
    }.values():
        compilation = part.compilations.get(found.compilation)
        if (
            found.effect != "frame_eager"
            or compilation is None
            or part.function(compilation.function).resume_of
        ):
            continue
        own = [graph for graph in recording.graphs if part.function_of(graph).id == compilation.function]
        if all(found.training and graph.first_call and not graph.first_call.grad_enabled for graph in own):
            when = " in training" if found.training else ""
            rest = ", and nor did anything else" if len(own) == len(recording.graphs) else ""
            said.append(f"{part.name(compilation.function)} never ran compiled{when}{rest}")
    return list(dict.fromkeys(said))[:3]
