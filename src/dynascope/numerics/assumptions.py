"""Finds an assumption of the compiler's that the program breaks, and shows that the fault goes without it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from dynascope.numerics.call import copy_all, same
from dynascope.numerics.code import Site, cursor
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.failures import excuse
from dynascope.numerics.judge import Baseline, Mismatch
from dynascope.numerics.stages import Stages
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, foreign


def broken_assumption(stages: Stages, stage: str, mismatch: Mismatch) -> Discovery | None:
    for experiment in (_undeclared_effect, _overlap):
        try:
            found = experiment(stages)
        except Exception as error:  # The altered call may not run at all.
            excuse(error)
            continue
        if found:
            return replace(found, stage=stage, message=f"{found.message}: {mismatch.description}")
    return None


def _agrees(stages: Stages, more: Sequence[Lens] = ()) -> bool:
    baseline = Baseline(lambda lenses, wide: stages.eager([*lenses, *more], wide), stages.call.unchanged)
    return not baseline.mismatches(stages.call.run(stages.compiled, more))


class _Contained(Lens):
    """Gives custom operators copies of the arguments that their schemas promise to leave alone."""

    def __init__(self) -> None:
        super().__init__()
        self.breaches: list[tuple[Any, str, Site]] = []

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not dispatch.is_custom(op):
            return foreign(op, *args, **kwargs)
        given = dispatch.named_arguments(op, args, kwargs)
        pure = {name: given[name] for name in dispatch.unaliased_arguments(op) if name in given}
        copies = dispatch.map_leaves(torch.Tensor, lambda tensor: copy_all([tensor])[0], pure)
        values = list((given | copies).values())
        result = foreign(op, *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
        returned = set(map(dispatch.storage_id, dispatch.tensors(result)))
        for name, value in pure.items():
            for before, after in zip(dispatch.tensors(value), dispatch.tensors(copies[name]), strict=True):
                if not same(before, after):
                    self.breaches.append((op, f"changes its argument {name} in place", cursor.site()))
                elif dispatch.storage_id(after) in returned:
                    self.breaches.append((op, f"returns an alias of its argument {name}", cursor.site()))
        return result


def _undeclared_effect(stages: Stages) -> Discovery | None:
    stages.eager([lens := _Contained()])
    if not lens.breaches or not _agrees(stages, [_Contained()]):
        return None
    op, deed, site = lens.breaches[0]
    message = f"the custom operator {op} {deed}, which its schema does not declare"
    detail = "When it is given copies of its arguments, the compiled graph agrees with eager."
    return Discovery("divergence", "", message, [str(op)], [site], details=[detail])


class _SharedWrites(Lens):
    def __init__(self) -> None:
        super().__init__()
        self.names: dict[int, list[str]] = {}  # Of the inputs in each storage that holds several.
        self.writes: list[tuple[Any, list[str], Site]] = []

    def call(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for storage in self.names.keys() & map(dispatch.storage_id, dispatch.written_by(op, args, kwargs)):
            self.writes.append((op, self.names[storage], cursor.site()))
        return foreign(op, *args, **kwargs)


def _shared_write(stages: Stages) -> tuple[Any, list[str], Site] | None:
    """The first operator that writes to memory which several inputs show, their names, and its place."""
    call, lens = stages.call, _SharedWrites()

    def run(*args: Any) -> Any:
        storages = {
            name: dispatch.storage_id(arg)
            for name, arg in zip(call.names, dispatch.leaves(args), strict=False)
            if torch.is_tensor(arg)
        }
        for storage in (storage for storage, count in Counter(storages.values()).items() if count > 1):
            lens.names[storage] = [name for name in storages if storages[name] == storage]
        return stages.subject.captured(*args)

    call.replay(run, [lens])
    return next(iter(lens.writes), None)


def _apart(stages: Stages) -> Stages:
    call = stages.call
    apart = replace(call, inputs=[copy_all([each])[0] for each in call.inputs], written=set(call.written))
    return Stages(stages.subject, apart, stages.compiler)


def _overlap(stages: Stages) -> Discovery | None:
    if not (write := _shared_write(stages)) or not _agrees(_apart(stages)):
        return None
    op, names, site = write
    message = f"{names[0]} and {names[1]} share memory in this call, which the compiled code ignores"
    detail = "This line writes to it. With each input in its own memory, the compiled graph is right."
    return Discovery("divergence", "", message, [str(op)], [site], details=[detail])


def mishandled_overlap(stages: Stages) -> tuple[str, Site] | None:
    """For a graph that was traced with its inputs' overlap known, and so cannot be run without it."""

    def is_right(each: Stages) -> bool:
        retraced = replace(each.subject, compiled=partial(each.compiler.functionalize, each.subject.captured))
        return _agrees(Stages(retraced, each.call, each.compiler))

    try:
        if not (write := _shared_write(stages)) or is_right(stages) or not is_right(_apart(stages)):
            return None
    except Exception as error:  # AOTAutograd alone may refuse what it takes from Dynamo.
        excuse(error)
        return None
    _, names, site = write
    return f"AOTAutograd mishandles {names[0]} and {names[1]}, which share memory that is written", site
