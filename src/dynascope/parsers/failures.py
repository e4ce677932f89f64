"""Reads where a failure lies from its printed traceback, which is the same live and in a log."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from dynascope.parsers.tracebacks import read_frames
from dynascope.recording.model import CompilerError, GraphBreak, Location, RuntimeValue

_BLOCK = r"\n((?: +[^\n]*(?:\n|\Z))+)"
_PYTHON_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):" + _BLOCK + r"([^\n]*)", re.M)
# The ways in which torch quotes the lines that were being traced, the most exact first.
_TRACED_LINES = [
    re.compile(heading + _BLOCK)
    for heading in ("from user code:", "Found from ?: ?", "Original traceback:", "User [sS]tack[^\n]*:")
]
_UNDECIDED = re.compile(
    r"Could not (?:guard on|extract specialized integer from) data-dependent expression (.+?) \(unhinted"
)
SYMBOL = re.compile(r"\b(?:u|zuf)\d+\b")
# What every call of an operator, or every error, passes through.
_PLUMBING = re.compile(
    r"/torch/(?:(?:__init__|_ops|_tensor|_compile|_jit_internal|overrides|library|_utils_internal)\.py"
    r"|utils/|_subclasses/|_library/|_prims_common/wrappers|nn/modules/module\.py|_dynamo/exc\.py|_logging/"
    r"|fx/(?:experimental/(?:symbolic_shapes|sym_node|recording|proxy_tensor)|_symbolic_trace|interpreter))"
)
_TRACER = re.compile(r"/torch/(?:_dynamo|_export|export|_functorch)/")
_GENERATED = re.compile(r"^<(?:eval_with_key|string)|/torchinductor_|/__compiled_fn_|/__transformed_code_")
_INSTALLED = re.compile(r"-packages/")
_ROLES = (
    (re.compile(r"/torch/(?:_library|_subclasses)/|/torch/library\.py"), "fake kernel"),
    (re.compile(r"/torch/_inductor/(?:fx_passes/|pattern_matcher)|graph_transform_observer"), "pass"),
    (re.compile(r"/torch/(?:__init__\.py|_dynamo/(?:output_graph|repro/|backends/))"), "backend"),
)


def _file(location: Location) -> str:
    return location.file.replace("\\", "/")


@dataclass
class FailureReader:
    is_machinery: Callable[[str], bool]
    keep: Callable[[Location, str], Location]  # Told of each line that is used, with its quoted source.
    values: Mapping[str, RuntimeValue]  # By symbol.

    def place_error(self, error: CompilerError, text: str, traced: Sequence[Location] = ()) -> None:
        """Fills in what `text` tells. `traced` are the lines being traced, for a text that has none."""
        blocks = (found[-1] for pattern in _TRACED_LINES if (found := pattern.findall(text)))
        stack = self._own(read_frames(next(blocks, ""))) or [at for at in traced if self._is_own(at)]
        tracebacks = self._tracebacks(text)
        if error.exporting and not stack:  # Without Dynamo, the model's own frames are on Python's stack.
            stack = next(filter(None, (self._own(frames) for frames, _ in tracebacks)), [])
        else:
            error.plugin, plugged_in = self._plugin(tracebacks)
            stack += [at for at in plugged_in if at not in stack]
        error.stack = stack
        error.location = stack[-1] if stack else error.location
        self._add_values(error, text, tracebacks)
        if not (error.condition or error.plugin):
            # Dynamo raises a fake tensor's error anew, from a line that tells nothing.
            raised = (
                frames for frames, _ in reversed(tracebacks) if "get_fake_value" not in frames[-1][0].function
            )
            error.inside = self._deepest(next(raised, []), _PLUMBING)

    def explain_break(self, found: GraphBreak, text: str) -> None:
        self._add_values(found, text, self._tracebacks(text))

    def _add_values(
        self, failure: CompilerError | GraphBreak, text: str, tracebacks: list[_Traceback]
    ) -> None:
        if undecided := _UNDECIDED.search(text):
            failure.condition = undecided[1][:500]
            symbols = dict.fromkeys(SYMBOL.findall(failure.condition))
            failure.values = [self.values[symbol] for symbol in symbols if symbol in self.values]
        for frames, exception in tracebacks:
            if re.match(r"[\w.]*(GuardOnDataDependentSymNode|DataDependentOutputException)", exception):
                failure.inside = self._deepest(frames, _PLUMBING, _TRACER)
                return

    def _tracebacks(self, text: str) -> list[_Traceback]:
        """Oldest first, without any that the program itself was handling when it called the compiler."""
        found = [(read_frames(block), exception) for block, exception in _PYTHON_TRACEBACK.findall(text)]
        return [each for each in found if each[0] and self.is_machinery(each[0][0][0].file)]

    def _is_own(self, at: Location) -> bool:
        return not (self.is_machinery(at.file) or _GENERATED.search(_file(at)) or "/sympy/" in _file(at))

    def _own(self, frames: Iterable[tuple[Location, str]]) -> list[Location]:
        return [self.keep(at, code) for at, code in frames if self._is_own(at)]

    def _plugin(self, tracebacks: list[_Traceback]) -> tuple[str, list[Location]]:
        """What the compiler was running of the user's, and its frames."""
        for frames, _ in tracebacks:
            own = [
                n for n, (at, _) in enumerate(frames) if self._is_own(at) and not _INSTALLED.search(_file(at))
            ]
            if own:
                start = max(n for n in own if n - 1 not in own)
                caller = _file(frames[start - 1][0])
                role = next((role for pattern, role in _ROLES if pattern.search(caller)), "code")
                if role == "backend" and own[-1] + 1 < len(frames) and _delegates(frames[own[-1] + 1 :]):
                    continue
                return role, self._own(frames[n] for n in own)
        return "", []

    def _deepest(self, frames: list[tuple[Location, str]], *ignored: re.Pattern[str]) -> Location | None:
        for at, code in reversed(frames):
            if self._is_own(at) and len(ignored) > 1:
                return None
            if "/torch/" in _file(at) and not any(pattern.search(_file(at)) for pattern in ignored):
                return self.keep(at, code) if self.is_machinery(at.file) else None
        return None


_Traceback = tuple[list[tuple[Location, str]], str]


def _delegates(frames: list[tuple[Location, str]]) -> bool:
    """Whether a backend only handed its graph on to one of torch's."""
    return any(at.function in ("compile_fx", "aot_module_simplified") for at, _ in frames)


def runtime_value(symbol: str, location: Location | None, makers: Sequence[str]) -> RuntimeValue:
    """`makers` are the names of the innermost functions of torch's that were running when it was made."""
    is_value = symbol.startswith("zuf") or any(
        "local_scalar_dense" in name or name == "item" for name in makers
    )
    return RuntimeValue("value" if is_value else "size", location, symbol)
