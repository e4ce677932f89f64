"""Inside a trial's process: times each call of compiled code, and keeps its results and gradients."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

import torch
from torch._guards import CompileContext

from dynascope.numerics import timing
from dynascope.recording.model import Recording
from dynascope.text.signals import tolerating
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call, interposed, patch
from dynascope.trials import values
from dynascope.trials.model import COMPARED_CALLS, VALUES, Agreement, Measurements, Plan, TimedCall
from dynascope.trials.settings import CONFIGS

_MOST_NUMBERS = 2**25


class Watcher:
    """Its hooks stay until the process ends."""

    def __init__(self, plan: Plan, recording: Recording, end: Callable[[], None]) -> None:
        self._plan, self._recording, self._end = plan, recording, end
        self._process = os.getpid()
        self._measured = Measurements()
        self._steps: dict[str, list[values.Step]] = {"results": [], "gradients": []}
        self._busy: set[int] = set()  # The threads that are in a compiled call.
        self._begun = self._numbers = 0
        self._overhead = 0.0
        self._is_random = False
        self._now = timing.clock()
        self._hooks = ExitStack()
        self._hooks.enter_context(patch(hooks.WRAP_FUNCTION, self._on_wrap))
        self._hooks.enter_context(patch(hooks.RUN_BACKWARD, self._on_backward, self._is_the_programs))

    def finish(self, folder: Path) -> Measurements:
        measured = self._measured
        measured.options = measured.options or _options()
        if not self._plan.reference:
            values.save(str(folder / VALUES), self._steps)
            return measured
        wanted = values.load(self._plan.reference)
        for name, steps in self._steps.items():
            try:
                found = values.agreement(steps, wanted[name], ordered=name == "results")
            except RuntimeError as error:  # torch lacks some operators for rare dtypes.
                found = Agreement(detail=str(error))
            setattr(measured, name, found)
        return measured

    def _is_the_programs(self) -> bool:
        return os.getpid() == self._process and CompileContext.try_get() is None

    def _on_wrap(self, call: Call) -> Iterator[None]:
        """Stands between torch's wrapper and the function, so the program and Dynamo see what they would."""
        yield
        wrapper = call.result
        if not isinstance(wrapper, FunctionType) or call["self"].export:
            return
        cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True))
        if wrapper.__code__.co_name == hooks.COMPILED_CALL.function and "fn" in cells:
            function = cells["fn"].cell_contents
            name = getattr(function, "__qualname__", "")
            label = f"{type(getattr(function, '__self__', None)).__name__} {name}"
            if hasattr(wrapper, "aot_compile"):  # It shares the cell, and needs the function itself.
                wrapper.aot_compile = _with_own_cell(wrapper.aot_compile, cells["fn"])
            cells["fn"].cell_contents = interposed(function, partial(self._on_call, label))

    def _on_call(self, label: str, call: Call) -> Iterator[None]:
        thread = threading.get_ident()
        is_recomputing = torch._C._current_graph_task_id() != -1
        if thread in self._busy or is_recomputing or not self._is_the_programs() or timing.is_capturing():
            return
        if self._begun == self._plan.calls:  # Only now, so that the last call has had its backward pass.
            self._measured.cut_short = True
            self._end()
        self._begun += 1
        self._busy.add(thread)
        state, work, overhead = self._random_state(), self._work(), self._overhead
        start = self._now()
        yield
        seconds = self._now() - start - (self._overhead - overhead)
        self._busy.discard(thread)
        compiled = self._work() != work
        self._measured.calls.append(TimedCall(label, seconds, compiled))
        if compiled:  # Read here, since settings are for each thread, and may hold in a `with` block only.
            self._measured.options = _options()
        self._is_random |= self._random_state() != state
        if call.error is None:
            self._keep("results", [call.result, _tensors([*call.args, *call.kwargs.values()])])

    def _on_backward(self, call: Call) -> Iterator[None]:
        yield
        if call.error is None and self._is_keeping():
            start = self._now()
            self._keep("gradients", call.result or [leaf.grad for leaf in _leaves(call.args[0])])
            self._overhead += self._now() - start

    def _is_keeping(self) -> bool:
        return 0 < self._begun <= COMPARED_CALLS and self._numbers < _MOST_NUMBERS

    def _keep(self, name: str, things: object) -> None:
        if self._is_keeping():
            found: list[values.Value] = []
            with tolerating(RuntimeError), torch._C.DisableTorchFunction():
                found = list(values.kept(things))
            self._numbers += sum(value.numbers.numel() for value in found)
            self._steps[name].append(values.Step(self._begun, found, self._is_random))

    def _work(self) -> int:
        return len(self._recording.compilations) + len(self._recording.recompiles)

    def _random_state(self) -> list[list[int]]:
        if not self._is_keeping():
            return []
        on_gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
        return [state.tolist() for state in (torch.get_rng_state(), *on_gpu)]


def _with_own_cell(function: FunctionType, shared: CellType) -> FunctionType:
    cells = (CellType(cell.cell_contents) if cell is shared else cell for cell in function.__closure__ or ())
    return FunctionType(function.__code__, function.__globals__, closure=tuple(cells))


def _tensors(arguments: Iterable[object]) -> list[object]:
    """A call may have written to these."""
    return [argument for argument in arguments if isinstance(argument, torch.Tensor)]


def _leaves(outputs: Iterable[Any]) -> Iterator[Any]:
    waiting = [output.grad_fn if isinstance(output, torch.Tensor) else output.node for output in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            if type(node).__name__ == "AccumulateGrad":
                yield node.variable


def _options() -> dict[str, str]:
    found = {}
    for path in CONFIGS:
        config = import_module(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Some are deprecated.
            settings = {name: getattr(config, name) for name in config._config}
        for name, value in settings.items():
            if isinstance(value, set):
                value = ",".join(sorted(getattr(member, "__name__", "") for member in value))
            if isinstance(value, (str, int)):
                found[f"{path}.{name}"] = str(value).replace(" ", "")
    return found
