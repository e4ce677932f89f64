"""Child interpreters that compile decompiled text, each for the bytecode of its own version."""

from __future__ import annotations

import contextlib
import marshal
import os
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable

from dynascope import _core
from dynascope.decompiler import recompile

_START_SECONDS = 30


class InterpreterError(ValueError):
    """A path that was given as an interpreter does not lead to a Python that we support."""


class NotCompiled(Exception):
    """There is no code to compare with; the message says why."""


class _Child:
    def __init__(self, python: str) -> None:
        try:
            self._process = subprocess.Popen(
                [python, "-I", "-S", recompile.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise InterpreterError(f"cannot run {python}: {error.strerror}") from None
        watchdog = threading.Timer(_START_SECONDS, self._process.kill)
        watchdog.start()
        try:
            self.version = _core.version_of_magic(self._greeting())
        except _core.FormatError:
            self.close()
            raise InterpreterError(f"{python} is not a version of Python that dynascope supports") from None
        finally:
            watchdog.cancel()

    def _greeting(self) -> bytes:
        # Read as plain bytes, since the program may be anything. The magic number ends a marshalled `bytes`.
        assert self._process.stdout is not None
        return self._process.stdout.read(len(marshal.dumps(bytes(4), 2)))[-4:]

    def ask(self, request: object) -> bytes | str:
        assert self._process.stdin is not None and self._process.stdout is not None
        self._process.stdin.write(marshal.dumps(request, 2))  # type: ignore[arg-type]
        self._process.stdin.flush()
        answer: bytes | str = marshal.load(self._process.stdout)
        return answer

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            pass  # Leaving the block closes the pipes and reaps the child.


class Interpreters:
    """The host and the given interpreters. Threads may compile at once: each then gets a child of its own."""

    def __init__(self, pythons: Iterable[str | os.PathLike[str]] = ()) -> None:
        self._paths = {sys.version_info.minor: sys.executable}
        self._idle: defaultdict[int, list[_Child]] = defaultdict(list)
        self._lock = threading.Lock()
        try:
            for python in (os.fspath(path) for path in pythons):
                child = _Child(python)
                self._paths[child.version] = python
                for replaced in self._idle[child.version]:
                    replaced.close()
                self._idle[child.version] = [child]
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            for children in self._idle.values():
                while children:
                    children.pop().close()

    def recompile(self, code: _core.Code, source: _core.Decompiled) -> _core.Code:
        child = self._take(code.version)
        try:
            answer = child.ask((source.utf8, code.name, code.flags, code.free_variables))
        except (OSError, EOFError):
            child.close()
            raise NotCompiled(f"Python 3.{code.version} died while compiling the text") from None
        with self._lock:
            self._idle[code.version].append(child)
        if isinstance(answer, str):
            raise NotCompiled(f"the text does not compile: {answer}")
        try:
            return _core.read_pyc(answer)
        except _core.FormatError as error:
            raise NotCompiled(f"the recompiled code cannot be read: {error}") from None

    def has(self, version: int) -> bool:
        return version in self._paths

    def _take(self, version: int) -> _Child:
        with self._lock:
            if self._idle[version]:
                return self._idle[version].pop()
        try:
            return _Child(self._paths[version])
        except InterpreterError as error:
            raise NotCompiled(str(error)) from None
