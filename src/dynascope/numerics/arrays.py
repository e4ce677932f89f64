"""Holds Dynamo's imitation of NumPy, which is made of torch's operators, against NumPy itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from dynascope.numerics.code import Code, Node, cursor
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.facts import Fact, array_text
from dynascope.numerics.quiet import without_warnings
from dynascope.numerics.stages import Subject
from dynascope.numerics.watch import Host
from dynascope.numerics.whole_call import Outcome, WholeCall
from dynascope.text.signals import raise_if_signalled
from dynascope.text.terminal import clip
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.imitation import imitated

_TOLERANCE, _HALF_TOLERANCE = 1e-4, 4e-3
_MOST_EXPERIMENTS = 8


@dataclass
class _Trial:
    spared: Collection[Node] = ()  # These keep the imitation's result.
    wrong: dict[Node, tuple[str, str]] = field(default_factory=dict)  # The name, and both results in words.
    rounded: dict[Node, str] = field(default_factory=dict)

    def __call__(self, subject: Subject, args: Sequence[Any]) -> Any:
        with cursor.replaying():
            return _WithNumPy(subject.captured, self).run(args)


class _WithNumPy(Code):
    """Takes NumPy's own result wherever that differs from the imitation's."""

    def __init__(self, code: Code, trial: _Trial) -> None:
        super().__init__(code.graph, code.attributes)
        self._trial = trial

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        # First, since the imitation may write to its arguments.
        answers = {name: _answer(each, args, kwargs) for name, each in imitated(node.target).items()}
        value = super()._evaluate(node, args, kwargs)
        answers = {name: answer for name, answer in answers.items() if answer is not None}
        if not answers or not torch.is_tensor(value) or node in self._trial.spared:
            return value
        got = value.numpy(force=True)

        def within(tolerance: float) -> list[str]:
            return [name for name, each in answers.items() if Fact("", got).agrees(Fact("", each), tolerance)]

        if within(0):
            return value
        close = within(_HALF_TOLERANCE if value.itemsize == 2 else _TOLERANCE)
        name = next(iter(close or answers))
        if close:
            self._trial.rounded.setdefault(node, name)
        else:
            texts = (clip(array_text(each), 100) for each in (got, answers[name]))
            self._trial.wrong.setdefault(node, (name, "It gives {}, where NumPy gives {}.".format(*texts)))
        return torch.from_numpy(answers[name]).to(value.device)


def _answer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """The array of numbers that NumPy gives, if any."""
    numpy = sys.modules["numpy"]
    try:
        args, kwargs = dispatch.map_leaves(
            torch.Tensor, lambda t: t.numpy(force=True).copy("K"), (args, kwargs)
        )
        with without_warnings():
            answer = function(*args, **kwargs)
    except Exception as error:  # The graph may spell an argument in a way that only torch takes.
        raise_if_signalled(error)
        return None
    is_array = isinstance(answer, (numpy.ndarray, numpy.generic)) and answer.dtype.kind in "biufc"
    return numpy.array(answer) if is_array else None


def wrong_imitation(
    call: WholeCall, compiled: Callable[..., Any], host: Host, is_right: Callable[[Outcome], bool]
) -> Discovery | None:
    """Its message still lacks what differs in the end."""

    def mends(trial: _Trial) -> bool:
        with host.running(trial):
            outcome = call.outcome(compiled)
        return bool(trial.wrong or trial.rounded) and not outcome.error and is_right(outcome)

    if not mends(trial := _Trial()):
        return None
    for node in list(trial.wrong)[:_MOST_EXPERIMENTS]:  # Such as the order of ties, which may not matter.
        if mends(fewer := _Trial([*trial.spared, node])):
            trial = fewer
    names = {node: name for node, (name, _) in trial.wrong.items()} or trial.rounded
    found = Discovery(
        "divergence", "captured", "Dynamo's imitation of NumPy rounds in another way", lesser=True
    )
    for name, results in list(trial.wrong.values())[:1]:
        found.message, found.lesser = f"Dynamo's imitation of {name} gives another result", False
        found.details.append(results)
    found.blame(list(names))
    found.operators = list(dict.fromkeys(names.values()))
    found.details.append("With NumPy's own results, the captured graphs agree with eager.")
    return found
