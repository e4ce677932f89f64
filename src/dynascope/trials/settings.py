"""The fixes that are only settings, and which of them a diagnosis calls for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from dynascope.analysis.breaks import BreakGroup
from dynascope.analysis.diagnosis import Diagnosis
from dynascope.analysis.recompiles import RecompileGroup
from dynascope.recording.model import Recording
from dynascope.text.spelling import spell

DYNAMO, COMPILER, SHAPES = CONFIGS = (
    "torch._dynamo.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)
_SOURCES = f"{COMPILER}.dynamic_sources"
_LOGGING = f"{DYNAMO}.reorderable_logging_functions"
_LIMITS = (f"{DYNAMO}.recompile_limit", f"{DYNAMO}.accumulated_recompile_limit")


@dataclass(frozen=True)
class Setting:
    option: str
    value: str  # As source. For a list of names or a set of functions, what is added to it.
    module: str = ""  # What its line needs imported, besides torch.
    caveat: str = ""  # What it changes that no comparison of tensors shows.

    @property
    def line(self) -> str:
        if self.option == _SOURCES:
            return f"{self.option} += {',' + self.value!r}"
        return (
            f"{self.option}.add({self.value})" if self.option == _LOGGING else f"{self.option} = {self.value}"
        )

    def holds(self, options: Mapping[str, str]) -> bool:
        now = options.get(self.option, "")
        if self.option == _SOURCES:
            return set(self.value.split(",")) <= set(now.split(","))
        if self.option == _LOGGING:
            return self.value.rpartition(".")[2] in now.split(",")
        return now == self.value


_SCALARS = Setting(f"{DYNAMO}.capture_scalar_outputs", "True")
_OUTPUT_SHAPES = Setting(f"{DYNAMO}.capture_dynamic_output_shape_ops", "True")
_NESTED = Setting(f"{DYNAMO}.nested_graph_breaks", "True")
_MODULE_INTEGERS = Setting(f"{DYNAMO}.allow_unspec_int_on_nn_module", "True")
_NO_DUCKS = Setting(f"{SHAPES}.use_duck_shape", "False", SHAPES)
_LATE = "{} then runs after the graph, and shows a tensor as it is by then"
_PRINT = Setting(_LOGGING, "print", caveat=_LATE.format("print"))
_WARN = Setting(_LOGGING, "warnings.warn", "warnings", _LATE.format("warnings.warn"))


def lines_of(settings: Iterable[Setting]) -> list[str]:
    """What a trial runs, and what the user pastes."""
    latest = {s if s.option in (_SOURCES, _LOGGING) else s.option: s for s in settings}.values()
    modules = sorted({setting.module for setting in latest if setting.module})
    return [*(f"import {module}" for module in modules), *(setting.line for setting in latest)]


def offers(diagnosis: Diagnosis, recording: Recording, options: Mapping[str, str]) -> list[Setting]:
    """What is worth a trial. Cures come first, then what only makes a problem cheaper."""
    found = [setting for group in diagnosis.breaks for setting in _for_break(group)]
    found += _dynamic_sources(diagnosis, recording, options)
    found += [setting for group in diagnosis.recompiles for setting in _for_recompile(group)]
    found += [_NESTED for group in diagnosis.breaks if group.count > 1 and group.effect != "error"]
    found += [setting for group in diagnosis.recompiles for setting in _higher_limits(group, options)]
    return [s for s in dict.fromkeys(found) if s.option in options and not s.holds(options)]


def _for_break(group: BreakGroup) -> Iterator[Setting]:
    if group.kind in ("item", "tolist"):
        yield _SCALARS
    elif group.kind == "dynamic_output_shape":
        yield _OUTPUT_SHAPES
    elif group.kind == "print":
        yield _PRINT
    elif "warnings.warn" in group.cause:
        yield _WARN


def _is_integer(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _for_recompile(group: RecompileGroup) -> Iterator[Setting]:
    if group.kind == "shape_condition" and " == " in group.guard:
        yield _NO_DUCKS
    elif group.kind == "value" and _is_integer(group.old) and "." in group.subject:
        yield _MODULE_INTEGERS


def _dynamic_sources(diagnosis: Diagnosis, recording: Recording, options: Mapping[str, str]) -> list[Setting]:
    """One setting for them all: sizes that change together help only together."""
    sources: dict[str, None] = {}
    for recompile in recording.recompiles:
        for failure in recompile.failures:
            entry = recording.compilation(failure.entry)
            if entry and (failure.kind == "shape" or (failure.kind == "value" and _is_integer(failure.old))):
                named = (guard.subject for guard in entry.guards if spell(guard.subject) == failure.subject)
                sources |= dict.fromkeys(named)
    known = options.get(_SOURCES, "").split(",")
    # torch splits the setting at commas, and drops its spaces.
    new = [source for source in sources if source not in known and not {",", " "} & set(source)]
    return [Setting(_SOURCES, ",".join(new))] if new else []


def _higher_limits(group: RecompileGroup, options: Mapping[str, str]) -> Iterator[Setting]:
    for option in _LIMITS:
        if option in options and any(f": {option.rpartition('.')[2]} = " in hit for hit in group.limits):
            yield Setting(option, str(8 * int(options[option])))
