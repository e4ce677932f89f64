"""The compiler's errors, and the exceptions that compiled code raised: cause, evidence and fix."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from dynascope.analysis.break_advice import Fact, advise, inside_torch
from dynascope.analysis.break_causes import break_cause
from dynascope.analysis.break_fixes import Fix, fix
from dynascope.analysis.messages import gist
from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.parsers.breaks import parse_break
from dynascope.recording.model import CompilerError, Graph, GraphBreak, RaisedException
from dynascope.text.terminal import listed

_CHANGED_IN_PLACE = r"()needed for gradient computation has been modified by an inplace operation"
_KNOWN = [
    (r"no fake impl registered for <CustomOpDef\((\S+?)\)>", "register_fake"),
    (r"(\w+::\w+): attempted to run this operator with Meta tensors", "register_fake"),
    (r"Trying to backward through (\S+) but no autograd formula", "register_autograd"),
    (r"()You marked .* as dynamic but your code specialized it", "unmark"),
    (_CHANGED_IN_PLACE, "out_of_place"),
]
_COMPILERS_OWN = ("InductorError", "InternalTorchDynamoError", "BackendCompilerFailed")


@dataclass
class Error:
    type: str
    message: str
    place: Place | None
    suppressed: bool
    compilation: str
    traceback: str
    ranks: list[str]
    cause: str = ""  # The useful part of `message`, or a plain name for it.
    tags: list[str] = field(default_factory=list)
    path: list[Place] = field(default_factory=list)
    inside: Place | None = None
    facts: list[Fact] = field(default_factory=list)
    graph_file: str = ""
    link: str = ""
    fix: str = ""
    remedy: str = ""
    settings: list[str] = field(default_factory=list)

    def advise(self, given: Fix) -> None:
        self.fix, self.remedy, self.settings = given.id, given.text, list(given.settings)


def describe_error(part: Part, record: CompilerError, ranks: list[str]) -> Error:
    place, brief = part.places.maybe(record.location), gist(record.type, record.message)
    error = Error(
        record.type, record.message, place, record.suppressed, record.compilation, record.traceback, ranks
    )
    error.cause, error.graph_file = brief.text, record.graph_file
    error.path = [step for step in part.places.each(record.stack) if str(step) != str(place)]
    error.inside = part.places.maybe(record.inside)
    error.tags += ["in torch.export"] * record.exporting
    error.tags += ["suppressed, so the function runs eagerly"] * record.suppressed
    if record.plugin:
        error.tags.append(
            "in your own code, which the compiler ran"
            if record.plugin == "code"
            else f"in your own {record.plugin}"
        )
    if brief.operator:
        error.facts.append(
            Fact("operator", brief.operator + (f", given {brief.inputs}" if brief.inputs else ""))
        )
    recompiles = (each for each in part.recording.recompiles if each.compilation == record.compilation)
    if last := next(filter(part.raised_at_limit, recompiles), None):
        error.cause = f"{record.type}: {part.name(last.function)} hit its {last.limit or 'recompile limit'}"
        error.place, error.inside = part.places.maybe(last.caller) or place, None
        error.facts.append(Fact("cause", "its recompiles, shown below; it may not fall back to eager"))
        return error
    if found := _as_break(part, record):
        cause = break_cause(found)
        advice = advise(part, found, cause)
        error.cause, error.link = f"{record.type}: {cause.title}", found.link
        error.inside = part.places.maybe(inside_torch(found))
        error.tags += ["a graph break where none is allowed"] * (not record.exporting)
        error.facts += advice.facts
        error.facts += [Fact("torch", found.detail)] * (cause.kind == "other" and bool(found.detail))
        error.facts += [Fact("within", f"{found.enclosing}, which is traced whole")] * bool(found.enclosing)
        error.advise(advice.fix)
        return error
    error.facts += [Fact("a size was tested at", "", part.places.maybe(v.location)) for v in record.values]
    known = ((name, match) for pattern, name in _KNOWN if (match := re.search(pattern, record.message)))
    name, match = next(known, ("", None))
    if match and (record.stack or name != "out_of_place"):
        error.advise(fix(name, match[1]))
    elif record.type in _COMPILERS_OWN and not (record.plugin or match):
        error.facts.append(
            Fact("note", "cause not known: the error arose in torch's compiler, after or while tracing")
        )
    if record.reproducer:
        error.facts.append(Fact("reproduce", "/".join([*ranks[:1], record.reproducer])))
    elif not (record.plugin or match) and crashed_graph(part, record):
        error.facts.append(Fact("next", "dynascope minify cuts the graph down to the operators that crash"))
    if not record.stack and place and "cause not known" not in record.message:
        error.facts.append(
            Fact("note", "torch does not say which line led to it, so this is only the function or its call")
        )
    return error


def crashed_graph(part: Part, record: CompilerError) -> Graph | None:
    """The graph that had been traced whole when the backend failed on it."""
    compilation = part.compilations.get(record.compilation)
    if not compilation or not compilation.graphs or record.exporting or _as_break(part, record):
        return None
    graph = part.graphs.get(compilation.graphs[-1])
    return graph if graph and graph.first_call else None


def raised_as(found: GraphBreak, error: CompilerError) -> bool:
    return found.effect == "error" and (found.compilation, found.location) == (
        error.compilation,
        error.location,
    )


def _as_break(part: Part, record: CompilerError) -> GraphBreak | None:
    """The thing that could not be traced, if that is what the error is."""
    for found in part.recording.breaks:
        if raised_as(found, record):
            return found
    if record.condition:
        found = GraphBreak("Could not guard on data-dependent expression")
    elif "Got graph break/error:\n" in record.message:
        found = parse_break(record.message.partition("Got graph break/error:\n")[2])
    else:
        return None
    found.compilation, found.location, found.inside = (
        record.compilation,
        record.location,
        record.inside if record.condition else None,
    )
    if enclosing := re.search(r"Higher Order Operator: (\S+)", record.traceback):
        found.enclosing = enclosing[1]
    found.condition, found.values = record.condition, record.values
    return found


def describe_exception(part: Part, record: RaisedException, ranks: list[str]) -> Error:
    place = part.places.maybe(record.location)
    graph = part.graphs.get(record.graph)
    error = Error(
        record.type, record.message, place, False, graph.compilation if graph else "", record.traceback, ranks
    )
    error.cause = gist(record.type, record.message).text
    error.path = [step for step in part.places.each(record.stack) if str(step) != str(place)]
    error.tags += ["not caught"] * record.uncaught
    operators = listed([name.removeprefix("torch.ops.") for name in record.operators], 6)
    if record.mismatch:
        error.facts.append(Fact("raised", error.cause))
        error.cause = (
            f"the fake kernel of {operators} disagrees with the operator, which returned {record.mismatch}"
        )
        error.advise(fix("match_fake", operators))
        if record.fake_kernel:
            error.facts.append(Fact("fake kernel", "", part.places.at(record.fake_kernel)))
    elif operators:
        error.facts.append(
            Fact("operator" if len(record.operators) == 1 else "one of the operators", operators)
        )
    if not record.graph and re.search(_CHANGED_IN_PLACE, record.message):
        error.facts.append(Fact("in", "the backward pass of compiled code, which had saved that tensor"))
        error.advise(fix("out_of_place"))
    error.facts += [
        Fact("used at" if record.mismatch else "or at", "", at)
        for at in part.places.each(record.other_lines[:4])
    ]
    if graph and record.code:
        kernel = f"kernel {record.kernel} of " if record.kernel else ""
        direction = "the backward pass of " if record.direction == "backward" else ""
        function = part.name(part.function_of(graph).id)
        error.facts.append(
            Fact("in", f"{kernel}{direction}{graph.name}, a graph of {function} ({record.code})")
        )
        error.graph_file = record.code.file
    return error
