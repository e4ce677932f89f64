"""Holds Dynamo's imitation of NumPy, which is made of torch's operators, against NumPy itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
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

_TOLERANCE = 1e-4


class _WithNumPy(Code):
    """Takes NumPy's own result wherever that differs from the imitation's."""

    def __init__(self, code: Code, wrong: dict[Node, tuple[str, str]]) -> None:
        super().__init__(code.graph, code.attributes)
        self._wrong = wrong  # With the function's name, and both results in words.

    def _evaluate(self, node: Node, args: Any, kwargs: Any) -> Any:
        # First, since the imitation may write to its arguments.
        answers = {name: _answer(each, args, kwargs) for name, each in imitated(node.target).items()}
        value = super()._evaluate(node, args, kwargs)
        answers = {name: answer for name, answer in answers.items() if answer is not None}
        if not answers or not torch.is_tensor(value):
            return value
        got = value.numpy(force=True)
        if any(Fact("", got).agrees(Fact("", answer), _TOLERANCE) for answer in answers.values()):
            return value
        name, answer = next(iter(answers.items()))
        texts = (clip(array_text(each), 100) for each in (got, answer))
        self._wrong.setdefault(node, (name, "It gives {}, where NumPy gives {}.".format(*texts)))
        return torch.from_numpy(answer).to(value.device)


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
    wrong: dict[Node, tuple[str, str]] = {}

    def run(subject: Subject, args: Sequence[Any]) -> Any:
        with cursor.replaying():
            return _WithNumPy(subject.captured, wrong).run(args)

    with host.running(run):
        outcome = call.outcome(compiled)
    if not wrong or outcome.error or not is_right(outcome):
        return None
    name, results = next(iter(wrong.values()))
    found = Discovery("divergence", "captured", f"Dynamo's imitation of {name} is wrong")
    found.blame(list(wrong))
    found.operators = list(dict.fromkeys(name for name, _ in wrong.values()))
    found.details += [results, "With NumPy's own results, the captured graphs agree with eager."]
    return found
