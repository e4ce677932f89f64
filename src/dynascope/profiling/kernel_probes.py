"""Puts a probe in front of each kernel and library routine that one of Inductor's wrappers calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

_ORIGINALS = "__dynascope_originals"


class _Facade:
    """Passes for a module or a kernel object, but for the attributes that are set on it."""

    def __init__(self, real: Any) -> None:
        self.__real = real

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(self.__real, name)
        return value


def probe_kernels(
    namespace: dict[str, Any], callees: Iterable[str], probe: Callable[[str, Any], Any]
) -> None:
    """Graphs with the same code share a wrapper, so it may have been probed before."""
    originals = namespace.setdefault(_ORIGINALS, {})
    namespace.update(originals)
    for callee in dict.fromkeys(callees):
        first, *rest = callee.split(".")
        if first not in namespace:
            continue
        originals.setdefault(first, namespace[first])
        if not rest and hasattr(namespace[first], "run"):  # Triton's launch.
            rest = ["run"]
        holder, name = namespace, first
        for step in rest:
            if not isinstance(holder[name], _Facade):
                holder[name] = _Facade(holder[name])
            if getattr(holder[name], step, None) is None:
                break
            holder, name = vars(holder[name]), step
        else:
            holder[name] = probe(callee, holder[name])
