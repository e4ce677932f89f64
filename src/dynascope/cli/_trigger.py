"""Waits for the program to import torch's compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType


class WhenCompilerLoads:
    """Calls `action` once, as soon as the program has imported torch's compiler, or another `module`.

    torch reads environment variables when it is imported, and programs set them in their first lines.
    Importing it for them would lose those settings.
    """

    def __init__(self, action: Callable[[], None], module: str = "torch._dynamo") -> None:
        self._action, self._module = action, module
        self._importing = False
        self._finding: set[str] = set()  # Another finder may ask all the others too.
        sys.meta_path.insert(0, self)
        self._act_if_loaded()

    def cancel(self) -> bool:
        """Whether `action` was still to come."""
        waiting = self in sys.meta_path
        if waiting:
            sys.meta_path.remove(self)
        return waiting

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # Only the outermost import is followed: until it ends, modules that `action` needs are half made.
        if self._importing or name in self._finding or name.partition(".")[0] not in ("torch", "dynascope"):
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        self._finding.add(name)
        try:
            spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)  # type: ignore[arg-type]
        finally:
            self._finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Followed(spec.loader, self._load)  # type: ignore[assignment]
        return spec

    def _load(self, module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
        self._importing = True
        try:
            execute(module)
        finally:
            self._importing = False
        parent, _, child = module.__name__.rpartition(".")
        if parent in sys.modules and self._module in sys.modules:
            # The import system binds this only after we return, and `action` may need it.
            setattr(sys.modules[parent], child, sys.modules.get(module.__name__, module))
        self._act_if_loaded()

    def _act_if_loaded(self) -> None:
        if self._module in sys.modules and self.cancel():
            self._action()


class _Followed:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: object, load: Callable[..., None]) -> None:
        self._loader, self._load = loader, load

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[assignment]
        self._load(module, self._loader.exec_module)  # type: ignore[attr-defined]
