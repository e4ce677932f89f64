"""The debugger for torch.compile.

Names load on first use, so importing the package costs almost nothing and never imports torch.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False  # Importing `typing` would take longer than the rest of this file.
if TYPE_CHECKING:
    from dynascope._alias import alias_depyf as alias_depyf
    from dynascope.decompiler.api import DecompilationError as DecompilationError
    from dynascope.decompiler.api import Decompiler as Decompiler
    from dynascope.decompiler.api import decompile as decompile
    from dynascope.decompiler.verification import verify as verify
    from dynascope.live.answers import why as why
    from dynascope.live.capturing import debug as debug
    from dynascope.live.capturing import install as install
    from dynascope.live.capturing import prepare_debug as prepare_debug
    from dynascope.live.capturing import uninstall as uninstall
    from dynascope.live.comparison import compare as compare
    from dynascope.live.exploring import explore as explore

_HOMES = {
    "DecompilationError": "decompiler",
    "Decompiler": "decompiler",
    "alias_depyf": "_alias",
    "compare": "live.comparison",
    "debug": "live.capturing",
    "decompile": "decompiler",
    "explore": "live.exploring",
    "install": "live.capturing",
    "prepare_debug": "live.capturing",
    "uninstall": "live.capturing",
    "verify": "decompiler.verification",
    "why": "live.answers",
}
_SUBMODULES = ("decompiler", "explain", "optimization")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_SUBMODULES})
