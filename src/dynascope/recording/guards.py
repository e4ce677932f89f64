"""Groups guards by the object that they guard, and tells the ones a person acts on from routine ones."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from dynascope.recording.model import Guard
from dynascope.text.spelling import spell

_SHAPES, _SETTINGS = "Conditions on shapes", "Global settings"
_VARIABLE = re.compile(r"([LG])\['[^']*'\]")
_SUBMODULES = re.compile(r"(?:(?:\.\w+)*?\._modules\['[^']*'\])*")
# A guard of these kinds fails when an argument or a setting changes. The others fail when code is patched.
_ON_VALUES = re.compile(
    r"TENSOR_MATCH|EQUALS|CONSTANT|LENGTH|NONE|TRUE|FALSE|GLOBAL_STATE|SHAPE_ENV|RANGE|NAN"
)
_MACHINERY = re.compile(
    r"\._(?:parameters|buffers)\b|\._modules(?!\[)|_hooks\b|\.__(?:kw)?defaults__|\.__(?:code|closure|mro)__"
    r"|G\['__(?:import_torch|builtins)"
)


@dataclass
class GuardGroup:
    root: str  # The variable that leads to `owner`.
    owner: str  # That variable, or an nn.Module inside it.
    notable: list[Guard] = field(default_factory=list)
    routine: list[Guard] = field(default_factory=list)


def group_guards(guards: list[Guard]) -> list[GuardGroup]:
    """Plain arguments first, then shapes, modules among the arguments, settings and globals."""
    groups: dict[tuple[int, str, str], GuardGroup] = {}
    for guard in guards:
        key = _place(guard)
        if key not in groups:
            groups[key] = GuardGroup(spell(key[1]), spell(key[1] + key[2]))
        (groups[key].routine if is_routine(guard) else groups[key].notable).append(guard)
    modules = {root for _, root, inside in groups if inside}
    return [groups[key] for key in sorted(groups, key=lambda k: 2 if k[0] == 0 and k[1] in modules else k[0])]


def _place(guard: Guard) -> tuple[int, str, str]:
    """The guard's rank in the order, its variable, and the way from that to its module."""
    if guard.kind == "SHAPE_ENV":
        return 1, _SHAPES, ""
    variable = _VARIABLE.search(guard.subject)
    if variable is None:
        return 3, _SETTINGS, ""
    inside = _SUBMODULES.match(guard.subject, variable.end())
    return 0 if variable[1] == "L" else 4, variable[0], inside[0] if inside else ""


def is_routine(guard: Guard) -> bool:
    if guard.kind == "SHAPE_ENV":
        return False
    return not _ON_VALUES.search(guard.kind) or bool(_MACHINERY.search(guard.subject))
