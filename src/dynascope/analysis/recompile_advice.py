"""Why a recompile happened and what to do about it, as far as the evidence goes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from dynascope.analysis.uses import uses
from dynascope.parsers.sizes import changed_numbers, guard_origin, is_of_size
from dynascope.recording.model import GuardFailure
from dynascope.text.changes import describe_change
from dynascope.text.literals import blanked

FIXES = {
    "dynamic_sources": "before the first call, set {}",
    "mark_dynamic": "call torch._dynamo.mark_dynamic({}) before the first call, or set {}",
    "module_integers": "before the first call, set {}",
    "duck_sizing": "before the first call, set {}",
    "recompile_limit": "before the first call, set {}; each case is still compiled once",
    "shape_for_len": "write {0}.shape[0] in place of len({0})",
    "drop_int": "remove the int() around the size",
    "loop_outside": "move that loop out of the compiled function, and compile its body",
    "index_outside": "do the indexing with {} outside the compiled function, and pass in the item",
    "append_outside": "return the item, and append it to {} outside the compiled function",
    "number_as_tensor": (
        "make {} a tensor wherever it is set, as in torch.tensor({}). That rounds it to float32, "
        "so give a dtype if you compute in float64"
    ),
    "tensor_learning_rate": "give the optimizer its learning rate as a tensor, lr=torch.tensor({})",
    "fixed_momentum": "pass cycle_momentum=False to the scheduler",
    "contiguous": "pass {}.contiguous(). That can be a copy, so not if the function changes it in place",
    "one_dtype": "pass {}.to({})",
    "one_number_type": "pass float({}). An integer tensor that it meets then gives floats",
    "one_grad_context": "use torch.no_grad() in place of torch.inference_mode()",
    "setting_first": "choose {} once, before the first compiled call",
    "attribute_first": "set {} before the first call, as in __init__",
    "create_once": "create {} once, and use that for every call",
    "one_backend": "call torch.compile on this function once, and keep what it returns",
    "remove_break": "remove the graph break that hands this value on",
}
"""Each has a test in which following it cures a program."""

_SIDE_EFFECTS = {
    "fixed_momentum": "momentum then stays constant",
    "one_dtype": "those calls then run in that precision",
    "setting_first": "all calls then run under one setting",
}
_ENOUGH_ENTRIES = 64
_OPTIMIZER_SETTING = re.compile(r"\.param_groups\[\d+\]\['(\w+)'\]")
_FLAGS = {"True", "False", "None", "not None", "a tensor"}
_NUMBER_TYPES = re.compile(r"(int|float)\b")
_UNKNOWN = "cause not known"


@dataclass(frozen=True)
class Advice:
    explanation: str
    fix: str = ""  # A key of `FIXES`.
    remedy: str = ""
    settings: tuple[str, ...] = ()  # Lines of Python, if they are the whole fix.
    normal: bool = False
    changes_results: bool = False


@dataclass
class Evidence:
    failure: GuardFailure  # The root cause.
    related: Sequence[GuardFailure] = ()  # All failures of the recompiles that it caused.
    config: Mapping[str, str] = field(default_factory=dict)
    lines: Sequence[str] = ()  # Of the file that the failure's location names.
    repeats: int = 1  # The most times that it recompiled one frame.
    hit_limit: bool = False
    in_optimizer: bool = False  # Whether the frame is one of torch.optim's.

    @cached_property
    def line(self) -> str:
        at = self.failure.location
        return self.lines[at.line - 1].strip() if at and 0 < at.line <= len(self.lines) else ""

    @cached_property
    def uses(self) -> set[str]:
        at = self.failure.location
        return uses(self.lines, at.line, self.failure.subject) if at else set()


def describe_failure(failure: GuardFailure) -> str:
    return describe_change(failure.kind, failure.subject, [failure.old, failure.new], failure.guard)


def root_cause(failures: Sequence[GuardFailure]) -> GuardFailure:
    """The first, unless that is a size and another change would have recompiled even were it dynamic."""

    def is_of_parameter(failure: GuardFailure) -> bool:
        return failure.kind == "shape" and ", Parameter, " in failure.guard

    def rank(failure: GuardFailure) -> int:
        if failure.kind in ("other", "unread") or failure.subject.startswith("___stack"):
            return 4
        if not is_of_size(failure):
            return 0
        if failure.origin == "shared_symbol" or (
            failure.origin == "pinned" and failure.made_by != "operator"
        ):
            return 1
        return 3 if failure.made_by == "operator" else 2

    # What is normal by itself must not hide a parameter's size, which never becomes dynamic.
    if failures[0].kind == "requires_grad" and any(map(is_of_parameter, failures)):
        return next(filter(is_of_parameter, failures))
    return min(failures, key=rank) if is_of_size(failures[0]) else failures[0]


def advise(evidence: Evidence) -> Advice:
    advice = _optimizer(evidence) or _number_or_size(evidence) or _other(evidence)
    if advice.normal and evidence.hit_limit:
        return _raise_limit(evidence, advice.explanation)
    if advice.normal and evidence.failure.instances_of and evidence.repeats > 1:
        return replace(advice, normal=False)  # Compiling one block was meant to serve them all.
    return advice


def _fix(explanation: str, fix: str, *words: str, settings: Sequence[str] = ()) -> Advice:
    remedy = FIXES[fix].format(*words, "; ".join(settings))
    if effect := _SIDE_EFFECTS.get(fix):
        remedy += f". This changes what the program computes: {effect}"
    return Advice(explanation, fix, remedy, tuple(settings), changes_results=bool(effect))


def _normal(explanation: str) -> Advice:
    return Advice(explanation, normal=True)


def _raise_limit(evidence: Evidence, explanation: str) -> Advice:
    """For a cause with a bounded number of cases."""
    limit = evidence.config.get("recompile_limit", "")
    if limit.isdecimal() and int(limit[:9]) >= _ENOUGH_ENTRIES:
        return Advice(explanation)
    line = f"torch._dynamo.config.recompile_limit = {_ENOUGH_ENTRIES}"
    return _fix(explanation, "recompile_limit", settings=[line])


def _optimizer(evidence: Evidence) -> Advice | None:
    failure = evidence.failure
    setting = _OPTIMIZER_SETTING.search(failure.subject)
    if not (setting and changed_numbers(failure)):
        is_setup = failure.kind in ("keys", "length", "attribute") or {failure.old, failure.new} <= _FLAGS
        if evidence.in_optimizer and is_setup and evidence.repeats == 1 and not failure.instances_of:
            return _normal("an optimizer's first steps set up its state")
        return None
    if failure.instances_of:
        why = f"several {failure.instances_of} instances share this code, each with its own {setting[1]}"
    else:
        who = f"the scheduler {failure.scheduler}" if failure.scheduler else "a scheduler or your own code"
        why = f"{who} rewrites the optimizer's {setting[1]}, which the graph holds as a constant"
    numbers = (each.subject for each in (failure, *evidence.related) if changed_numbers(each))
    changed = {name for subject in numbers for name in _OPTIMIZER_SETTING.findall(subject)}
    rate = _fix(why, "tensor_learning_rate", "value")
    if changed == {"lr"}:
        return rate
    if changed <= {"lr", "betas", "momentum"} and re.search("OneCycleLR|CyclicLR", failure.scheduler):
        advice = _fix(why, "fixed_momentum")
        return replace(advice, remedy=f"{rate.remedy}, and {advice.remedy}") if "lr" in changed else advice
    return Advice(why)


def _number_or_size(evidence: Evidence) -> Advice | None:
    failure = evidence.failure
    origin = failure.origin or guard_origin(failure)
    if origin == "zero_one":
        return _normal(
            "torch specializes sizes 0 and 1: a size of 0 or 1 has its own graph, even if it is dynamic"
        )
    if origin == "shared_symbol":
        why = "sizes that happened to be equal in the first call share one symbol (duck sizing)"
        if evidence.config.get("use_duck_shape") == "False":
            return Advice(why)
        return _fix(why, "duck_sizing", settings=["torch.fx.experimental._config.use_duck_shape = False"])
    if origin == "condition":
        return _condition(evidence)
    if not changed_numbers(failure):
        return None
    if failure.kind == "value" and failure.subject.startswith("___stack"):
        return _fix("a number made at a graph break enters the next graph as a constant", "remove_break")
    if failure.kind == "value" and not re.fullmatch(r"-?\d+", failure.old):
        return _float(evidence)
    if origin == "pinned":
        return _pinned(evidence)
    return _size(evidence) if failure.kind == "shape" else _integer(evidence)


def _condition(evidence: Evidence) -> Advice:
    failure = evidence.failure
    if ".stride()" in failure.subject:
        tensor = failure.subject.partition(".stride()")[0]
        return _layout(tensor)
    why = {
        "python": "this line branches on the size or number",
        "fake_kernel": "this line of a fake kernel tests the size",
        "operator": "an operator on this line is traced differently on each side of this condition",
        "backend": "the backend, not your code, made this condition as it chose its code",
    }.get(failure.made_by)
    if why is None:
        return Advice("the graph was traced under this condition; which line made it is not known")
    # A count of chunks or the like has no end of outcomes.
    may_count = ("//" in failure.old and "==" in failure.old) or (failure.kind, failure.made_by) == (
        "shape",
        "operator",
    )
    has_two_sides = evidence.repeats == 1 and not may_count
    return Advice(f"{why}, so each outcome has its own graph", normal=has_two_sides)


def _pinned(evidence: Evidence) -> Advice:
    failure, line = evidence.failure, blanked(evidence.line)
    what = next(iter(changed_numbers(failure)))
    if not failure.made_by:
        return Advice(f"{what} was pinned to a constant as the function was compiled; the line is not known")
    if failure.made_by == "backend":
        return Advice(f"the backend pinned {what} to a constant, so making it dynamic does not help")
    where = {"fake_kernel": "this line of a fake kernel", "operator": "an operator on this line"}
    why = (
        f"{where.get(failure.made_by, 'this line')} pins {what} to a constant, so each value is compiled anew"
    )
    if failure.made_by == "fake_kernel" and (length := re.search(r"\blen\(([\w.]+)\)", line)):
        return _fix(why, "shape_for_len", length[1])
    if failure.made_by == "fake_kernel" and re.search(r"\bint\(", line):
        return _fix(why, "drop_int")
    if failure.made_by == "python" and failure.kind == "value" and "index" in evidence.uses:
        return _fix(_whose(failure) + why, "index_outside", failure.subject)
    if failure.made_by == "python" and re.search(r"\bfor\b.+\bin\b", line.partition("#")[0]):
        return _fix(f"{why}: the loop is unrolled", "loop_outside")
    return Advice(why)


def _whose(failure: GuardFailure) -> str:
    """The start of an explanation, if it is known who changed the value."""
    name = failure.subject.partition(".")[2] or failure.subject
    if failure.instances_of:
        return f"different {failure.instances_of} instances share this code, and each has its own {name}; "
    return f"{name} changes on one object between calls; " if failure.same_object else ""


def _size(evidence: Evidence) -> Advice:
    failure = evidence.failure
    if failure.origin == "not_yet_dynamic":
        why = "the size was not yet dynamic: torch first compiles for the size it sees. Now it is dynamic"
    elif evidence.config.get("dynamic") == "False":
        why = "dynamic=False is set, so each size is compiled anew"
    elif ", Parameter, " in failure.guard:
        why = "torch keeps a parameter's sizes static"
    elif failure.origin == "static":
        why = "torch kept this size static, as it does for a module's tensors and those marked static"
    else:
        why = "the entry was compiled for that size only"
    advice = _make_dynamic(evidence, _whose(failure) + why)
    is_argument = failure.source == f"L['{failure.subject}']" and not failure.subject.startswith("___stack")
    is_alone = all(other.subject == failure.subject for other in evidence.related if changed_numbers(other))
    if advice.fix and is_argument and is_alone and failure.origin == "not_yet_dynamic":
        changed = (name for each in (failure, *evidence.related) for name in changed_numbers(each))
        dims = sorted({int(dim) for name in changed for dim in re.findall(r"\.shape\[(\d+)\]$", name)})
        marking = f"{failure.subject}, {dims[0] if len(dims) == 1 else dims}"
        return _fix(advice.explanation, "mark_dynamic", marking, settings=advice.settings)
    return advice


def _make_dynamic(evidence: Evidence, why: str, fix: str = "dynamic_sources") -> Advice:
    """Names all that changed together: one size left static would pin those that must equal it."""
    changed = (
        failure
        for failure in (evidence.failure, *evidence.related)
        if (failure.kind == "shape" or re.fullmatch(r"-?\d+", failure.old))
        and changed_numbers(failure)
        and (failure.origin != "pinned" or failure.made_by == "operator")
    )
    # torch splits the setting at commas, and drops its spaces.
    sources = dict.fromkeys(f.source for f in changed if f.source and not re.search(r'[, "\\]', f.source))
    in_force = evidence.config.get("dynamic_sources", "").replace("\\", "")
    patterns = [p for p in _patterns(list(sources)) if p.replace("\\", "") not in in_force]
    if not patterns or evidence.failure.source not in sources:
        return Advice(why)
    raw = "r" * any("\\" in pattern for pattern in patterns)
    return _fix(why, fix, settings=[f'torch.compiler.config.dynamic_sources += {raw}",{",".join(patterns)}"'])


def _patterns(sources: list[str]) -> list[str]:
    """Sources that differ only in their numbers, as layers do, become one regular expression."""
    alike: dict[str, list[str]] = {}
    for source in sources:
        alike.setdefault(re.sub(r"(?<=[\['])\d+(?=\\\]|')", r"\\d+", re.escape(source)), []).append(source)
    # torch also tries each as a regular expression, in which a name such as ['a-1'] is an error.
    return [each[0] if len(each) == 1 and "-" not in each[0] else pattern for pattern, each in alike.items()]


def _integer(evidence: Evidence) -> Advice:
    failure, used = evidence.failure, evidence.uses
    whose = _whose(failure)
    if failure.origin == "not_yet_dynamic":
        why = "the number was not yet dynamic: torch first compiles for the value it sees. Now it is dynamic"
        return _make_dynamic(evidence, whose + why)
    if "index" in used:
        reason = (
            "dynamic=False is set" if evidence.config.get("dynamic") == "False" else "it is used as an index"
        )
        return _fix(f"{whose}{reason}, so each value has its own graph", "index_outside", failure.subject)
    if "loop" in used:
        return _fix(f"{whose}a loop is unrolled that many times", "loop_outside")
    is_held = "." in blanked(failure.subject) or failure.source.startswith("G[")
    if evidence.config.get("dynamic") == "False":
        why, is_held = "dynamic=False is set, so each value is compiled anew", False
    elif is_held and failure.origin == "static":
        why = "torch takes an integer on a module or in a global for a constant"
    else:
        why = "the entry was compiled for that value only"
    if failure.instances_of and used != {"arithmetic"}:
        return _normal(f"{whose}each value is compiled once")
    may_be_a_layers_number = failure.subject.startswith("self.") and not failure.same_object
    if is_held and may_be_a_layers_number and not (used and used <= {"arithmetic", "branch"}):
        return Advice(why)  # What it is passed to may pin it.
    advice = _make_dynamic(evidence, whose + why)
    is_off = evidence.config.get("allow_unspec_int_on_nn_module") == "False"
    if (
        advice.fix
        and is_held
        and is_off
        and failure.origin == "static"
        and failure.subject.startswith("self.")
    ):
        broader = "torch._dynamo.config.allow_unspec_int_on_nn_module = True"
        remedy = f"{advice.remedy} (or, for all modules and with one recompile left, {broader})"
        return replace(advice, fix="module_integers", remedy=remedy)
    return advice


def _float(evidence: Evidence) -> Advice:
    failure = evidence.failure
    if failure.origin == "not_yet_dynamic":
        why = f"{_whose(failure)}torch first compiles for the float it sees. Now it is dynamic"
    else:
        why = f"{_whose(failure)}the graph holds this float as a constant"
    if evidence.uses == {"arithmetic"}:
        return _fix(why, "number_as_tensor", failure.subject, failure.old)
    is_over = failure.origin == "not_yet_dynamic" and evidence.repeats == 1
    return Advice(why, normal=bool(failure.instances_of) or is_over)


def _layout(tensor: str) -> Advice:
    why = "the tensor has another layout in memory, and a graph is compiled for one"
    return Advice(why) if tensor.startswith("___stack") else _fix(why, "contiguous", tensor)


def _global_setting(evidence: Evidence) -> Advice:
    name = evidence.failure.subject
    changed = {failure.subject for failure in (evidence.failure, *evidence.related)}
    if "inference_mode" in changed and "grad_mode" not in changed:
        return _fix(
            "torch.no_grad() and torch.inference_mode() each need their own graph", "one_grad_context"
        )
    if name in ("grad_mode", "inference_mode"):
        return _normal("calls with and without gradients each need their own graph")
    if name == "autocast":
        return _normal("calls under different autocast settings each need their own graph")
    if name in ("torch_function", "torch_function_modes"):
        return Advice("a graph is traced under the torch function modes that are active")
    return _fix("a graph is compiled for one value of this setting", "setting_first", name)


def _other(evidence: Evidence) -> Advice:
    failure = evidence.failure
    kind, subject, whose = failure.kind, failure.subject, _whose(failure)
    is_own = not subject.startswith("___stack")  # Whether the user's code can name it.
    match kind:
        case "global_state":
            return _global_setting(evidence)
        case "requires_grad":
            return _normal("a tensor that needs a gradient and one that does not each need their own graph")
        case "device":
            return _normal("each device needs its own graph")
        case "placement":
            return Advice(f"{whose}each placement needs its own graph", normal=bool(failure.instances_of))
        case "wrapper":
            return _normal("different functions under one wrapper share its cache, and each is compiled once")
        case "stride":
            return _layout(subject)
        case "dtype" if (
            subject.isidentifier() and is_own and all("float" in t for t in (failure.old, failure.new))
        ):
            return _fix("each dtype needs its own graph", "one_dtype", subject, failure.old)
        case "dtype" | "dimensions":
            what = "dtype" if kind == "dtype" else "number of dimensions"
            return Advice(f"{whose}each {what} needs its own graph", normal=bool(failure.instances_of))
        case "dispatch_keys":
            return Advice(
                "the tensor was made or is used under another mode, such as inference_mode or autocast"
            )
        case "aliasing":
            return Advice("a graph is traced for which of its inputs are one object")
        case "backend":
            return _fix("an entry serves only the backend and options that made it", "one_backend")
        case "freed":
            why = "the entry was tied to an object that no longer exists"
            return _fix(why, "create_once", "that object") if evidence.repeats > 1 else Advice(why)
        case "identity" | "type" if (
            failure.new.startswith("another ") and not failure.instances_of and is_own
        ):
            what = f"the class of {subject}" if kind == "type" else subject
            return _fix("the entry is tied to that very object, and this is a new one", "create_once", what)
        case "type" if (
            is_own
            and all(map(_NUMBER_TYPES.match, (failure.old, failure.new)))
            and evidence.uses == {"arithmetic"}
        ):
            return _fix("an int and a float each need their own graph", "one_number_type", subject)
        case "attribute" if failure.old == "absent" and failure.same_object and "mark_dynamic" not in subject:
            return _fix("the attribute did not exist when the entry was compiled", "attribute_first", subject)
        case "length" if evidence.uses == {"append"} and not failure.instances_of:
            return _fix(
                "the function appends to this list, and is traced for its length", "append_outside", subject
            )
        case "length" if evidence.uses == {"loop"} and not failure.instances_of:
            return _fix("the loop over it is unrolled, so each length has its own graph", "loop_outside")
        case "length" | "keys" if subject in ("args", "kwargs") and evidence.repeats == 1:
            return _normal("calls that pass different sets of arguments each need their own graph")
        case "value" if subject.endswith(".training"):
            return _normal("train() and eval() each need their own graph")
        case "value" if {failure.old, failure.new} <= _FLAGS:
            return _normal(f"{whose}the code is traced once for each of the two cases")
        case "value" | "identity" | "type" | "length" | "keys" | "attribute":
            noun = {"identity": "object", "keys": "set of keys", "attribute": "set of attributes"}.get(
                kind, kind
            )
            why = f"{whose}the code is traced for one {noun}, so each has its own graph"
            return Advice(why, normal=bool(failure.instances_of))
    return Advice(_UNKNOWN)
