"""The fixes that are only settings, and which of them a diagnosis calls for."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from dynascope.analysis.diagnosis import Diagnosis

DYNAMO, _, SHAPES = CONFIGS = (
    "torch._dynamo.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)
_LINE = re.compile(r"([\w.]+?)( = | \+= |\.add(?=\())(.*)")
_LIMITS = ("recompile_limit", "accumulated_recompile_limit")
_CAVEATS = {
    "reorderable_logging_functions": "{} then runs after the graph, and shows a tensor as it is by then",
    "ignore_logging_functions": "{} then logs nothing from compiled code",
    "ignore_logger_methods": "{} then logs nothing from compiled code",
}


@dataclass(frozen=True)
class Setting:
    option: str
    operator: str  # " = ", " += " for a list of names in a string, or ".add" for a set of functions.
    value: str  # As source.

    @staticmethod
    def parse(line: str) -> Setting:
        match = _LINE.fullmatch(line)
        assert match, line
        return Setting(*match.groups())

    @property
    def line(self) -> str:
        return self.option + self.operator + self.value

    @property
    def caveat(self) -> str:
        """What it changes that no comparison of tensors shows."""
        return _CAVEATS.get(self.option.rpartition(".")[2], "").format(self.value.strip("()"))

    @property
    def module(self) -> str:
        """What its line needs imported, besides torch."""
        if self.operator == ".add" and "." in self.value:
            return self.value[1:].partition(".")[0]
        return SHAPES if self.option.startswith(SHAPES) else ""

    def holds(self, options: Mapping[str, str]) -> bool:
        now = options.get(self.option, "")
        if self.operator == ".add":
            return self.value.strip("()").rpartition(".")[2] in now.split(",")
        if self.operator == " += ":
            return {*ast.literal_eval(self.value).split(",")} <= {"", *now.split(",")}
        return now == self.value


def lines_of(settings: Iterable[Setting]) -> list[str]:
    """What a trial runs, and what the user pastes."""
    latest = {s.option if s.operator == " = " else s: s for s in settings}.values()
    modules = sorted({setting.module for setting in latest if setting.module})
    return [*(f"import {module}" for module in modules), *(setting.line for setting in latest)]


def offers(diagnosis: Diagnosis, options: Mapping[str, str]) -> list[Setting]:
    """What is worth a trial. Cures come first, then what only makes a problem cheaper."""
    advised = sorted(_advised(diagnosis), key=lambda line: "recompile_limit =" in line)
    settings = map(Setting.parse, dict.fromkeys([*advised, *_guesses(diagnosis, options, advised)]))
    return [setting for setting in settings if setting.option in options and not setting.holds(options)]


def _advised(diagnosis: Diagnosis) -> Iterator[str]:
    for found in diagnosis.breaks:
        if found.kind in ("item", "tolist"):
            yield f"{DYNAMO}.capture_scalar_outputs = True"
        elif found.kind == "dynamic_output_shape":
            yield f"{DYNAMO}.capture_dynamic_output_shape_ops = True"
        elif found.kind == "print":
            yield f"{DYNAMO}.reorderable_logging_functions.add(print)"
        elif "warnings.warn" in found.cause:
            yield f"{DYNAMO}.reorderable_logging_functions.add(warnings.warn)"
    for error in diagnosis.errors:
        yield from error.settings
    for group in diagnosis.recompiles:
        yield from group.settings


def _guesses(diagnosis: Diagnosis, options: Mapping[str, str], advised: list[str]) -> Iterator[str]:
    """Too unsure to be advice, but a trial will tell."""
    for group in diagnosis.recompiles:
        if group.kind == "value" and group.old.isdecimal() and group.subject.startswith("self."):
            yield f"{DYNAMO}.allow_unspec_int_on_nn_module = True"
    if any(found.count > 1 and found.effect != "error" for found in diagnosis.breaks):
        yield f"{DYNAMO}.nested_graph_breaks = True"
    for name in _LIMITS:
        now = options.get(option := f"{DYNAMO}.{name}", "")
        is_hit = any(f": {name} = " in hit for group in diagnosis.recompiles for hit in group.limits)
        if is_hit and now.isdecimal() and not any(line.startswith(option) for line in advised):
            yield f"{option} = {8 * int(now)}"
