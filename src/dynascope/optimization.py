"""Run Dynamo's rewritten code directly, without checking its guards."""

from __future__ import annotations

import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import CodeType
from typing import Any

__all__ = ["TorchCompileWrapperWithCustomDispatcher"]

_locks: weakref.WeakKeyDictionary[Callable[..., Any], AbstractContextManager[bool]] = (
    weakref.WeakKeyDictionary()
)


class TorchCompileWrapperWithCustomDispatcher:
    """A base class for choosing among the compiled versions of `forward` by a rule of your own.

    Define `forward`, pass `torch.compile(self.forward)` to `__init__`, and override `__call__`. No guard is
    checked under `dispatch_to_code`: code run on inputs that it was not compiled for gives wrong results.
    """

    def __init__(self, compiled_callable: Callable[..., Any], use_custom_dispatcher: bool = True) -> None:
        from dynascope.capture.dynamo.rewrites import Rewrites

        forward = type(self).forward
        if forward is TorchCompileWrapperWithCustomDispatcher.forward or not hasattr(forward, "__code__"):
            raise TypeError(f"{type(self).__name__} must define the method forward")
        self.compiled_callable = compiled_callable
        self.use_custom_dispatcher = use_custom_dispatcher
        with _locks.setdefault(forward, threading.RLock()):
            self.original_code_object: CodeType = forward.__code__
        self.__rewrites = Rewrites(self, self.original_code_object)

    @property
    def compiled_codes(self) -> list[CodeType]:
        """The code objects that Dynamo made of this object's `forward`, oldest first."""
        return self.__rewrites.codes()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the compiled callable, with its guards. Override it to dispatch."""
        return self.compiled_callable(*args, **kwargs)

    @abstractmethod
    def forward(self, *args: Any, **kwargs: Any) -> Any: ...

    @contextmanager
    def dispatch_to_code(self, index: int) -> Iterator[None]:
        """Within the block, `self.forward` runs `compiled_codes[index]`.

        The code is swapped on the class's function, so threads take turns in their blocks.
        """
        codes = self.compiled_codes
        if not -len(codes) <= index < len(codes):
            raise IndexError(
                f"there is no compiled code {index}: forward has been compiled {len(codes)} times"
            )
        forward = type(self).forward
        with _locks[forward]:
            previous = forward.__code__
            forward.__code__ = codes[index]
            try:
                yield
            finally:
                forward.__code__ = previous
