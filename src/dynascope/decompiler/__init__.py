"""Code objects and callables back to Python source: the Python half of the C++ core."""

from dynascope.decompiler.api import DecompilationError, Decompiler, decompile

__all__ = ["DecompilationError", "Decompiler", "decompile"]
