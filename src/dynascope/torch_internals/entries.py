"""The two kinds of entry in the table of hooks, and how each is found in the installed torch."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from types import FrameType
from typing import Any


def _resolve(path: str) -> Any:
    """`module:Class.attribute`, or None if this torch lacks it."""
    module, _, attributes = path.partition(":")
    try:
        found: Any = import_module(module)
    except ModuleNotFoundError:
        return None
    for name in filter(None, attributes.split(".")):
        found = getattr(found, name, None) if found is not None else None
    return found


@dataclass(frozen=True)
class Hook:
    """A function of torch's that dynascope stands in front of."""

    path: str  # "module:function" or "module:Class.method".
    purpose: str
    parameters: tuple[str, ...] = ()  # Those that are read by name.
    formerly: str = ""  # Its path in older releases.
    optional: bool = False  # Some supported releases lack it, and need no hook there.
    is_imported: bool = False  # torch's modules import it by name, so each has a reference of its own.

    @property
    def name(self) -> str:
        return self.path.replace(":", ".").rpartition(".")[2]

    def owner(self) -> Any:
        """The module or class that holds it; None if there is none."""
        for path in filter(None, (self.path, self.formerly)):
            owner = _resolve(path.removesuffix(self.name).rstrip("."))
            if hasattr(owner, self.name):
                return owner
        return None

    def function(self) -> Any:
        return getattr(self.owner(), self.name)

    def problems(self) -> Iterator[str]:
        if self.owner() is None:
            yield from [] if self.optional else [f"{self.path} is gone"]
        elif self.parameters:
            known = inspect.signature(self.function()).parameters
            yield from (f"{self.path} has no parameter {p}" for p in self.parameters if p not in known)


@dataclass(frozen=True)
class FrameRead:
    """A function of torch's whose frame dynascope looks for on the stack, and the locals that it reads."""

    module: str
    function: str
    purpose: str
    variables: tuple[str, ...] = ()
    formerly: str = ""  # Its module in older releases.

    def matches(self, frame: FrameType) -> bool:
        return frame.f_code.co_name == self.function and frame.f_globals.get("__name__") in (
            self.module,
            self.formerly or self.module,
        )

    def above(self, frame: FrameType | None) -> FrameType | None:
        """The nearest such frame, from `frame` outward."""
        while frame and not self.matches(frame):
            frame = frame.f_back
        return frame

    def problems(self) -> Iterator[str]:
        from dynascope.text.syntax import nested_codes

        modules = filter(None, map(_resolve, filter(None, (self.module, self.formerly))))
        codes = [
            code
            for module in modules
            for code in nested_codes(module.__loader__.get_code(module.__name__))
            if code.co_name == self.function
        ]
        if not codes:
            yield f"{self.module} has no function {self.function}"
        elif not any(
            {*self.variables} <= {*code.co_varnames, *code.co_cellvars, *code.co_freevars} for code in codes
        ):
            yield f"{self.function} in {self.module} lacks one of the locals {', '.join(self.variables)}"
