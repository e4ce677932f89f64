"""One real call of a graph, run again at each stage of its compilation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dynascope.capture.passes.following import Phase
from dynascope.numerics import Incomparable
from dynascope.numerics.call import Call, RandomState, Results, copy_all
from dynascope.numerics.code import Code, Piece, interpret
from dynascope.numerics.draws import Record, Replay
from dynascope.numerics.lenses import Fill
from dynascope.numerics.narrow import Compiler
from dynascope.numerics.passes import input_names, rebuild
from dynascope.torch_internals.dispatch import Lens, foreign


@dataclass
class Subject:
    """A graph at each of its stages."""

    captured: Code
    compiled: Callable[..., Any] | None = None  # What the backend returned.
    pieces: list[Piece] = field(default_factory=list)  # Empty unless the backend uses AOTAutograd.
    pre_grad: list[Phase] = field(default_factory=list)  # Several if the backend split the graph.
    handed_on: Code | None = None  # What the backend gave AOTAutograd.
    lists: dict[int, int] = field(default_factory=dict)  # This and the next are as in `Call`.
    is_distributed: bool = False


@dataclass
class PhaseCall:
    """A phase of passes, with the inputs that its graph had."""

    phase: Phase
    direction: str
    names: list[str]
    call: Call


class Stages:
    def __init__(self, subject: Subject, call: Call, compiler: Compiler) -> None:
        assert subject.compiled
        self.subject, self.call, self.compiler, self.compiled = subject, call, compiler, subject.compiled

    def recorder(self) -> list[Record]:
        settings = next((piece.inductor_settings for piece in self.subject.pieces), None)
        return [Record(self.compiler, settings or {})] if self.call.random_state else []

    def aot(self, lenses: Sequence[Lens] = ()) -> Results:
        return self.call.run(self.compiled, [*lenses, Fill(), *self.recorder()], route=interpret)

    @cached_property
    def _record(self) -> Record:
        """The random numbers of the real call."""
        (record,) = self.recorder()
        function = self.compiled if self.subject.pieces else self.subject.captured
        self.call.run(function, [record], route=interpret, backward=False)
        return record

    def eager(self, lenses: Sequence[Lens], wide: bool = False, code: Code | None = None) -> Results:
        """`code` stands in for the captured graph."""
        code = code or self.subject.captured
        if not self.call.random_state:
            return self.call.run(code, lenses, wide=wide)
        replay = Replay(self._record.draws)
        results = self.call.run(code, [*lenses, replay], wide=wide)
        replay.finish()
        if not self.call.random_state.is_current():
            raise Incomparable("the graph draws random numbers inside a custom or higher-order operator")
        return results

    def piece_calls(self, *, compiled: bool) -> list[tuple[Piece, Call]]:
        """Each piece with the inputs that it gets, when the kernels run or else their graphs."""
        calls: list[tuple[Piece, Call]] = []

        def keep_inputs(piece: Piece, args: list[Any]) -> Any:
            names = [node.name for node in piece.code.inputs]
            state = RandomState() if self.call.random_state else None
            calls.append((piece, Call(copy_all(args), names, random_state=state)))
            return foreign(piece.compiled, args) if compiled else interpret(piece, args)

        self.call.run(self.compiled, [] if compiled else [Fill(), *self.recorder()], route=keep_inputs)
        return calls

    def handed_on(self) -> Code | None:
        """The graph as the backend gave it to torch's compiler, if it has the captured one's inputs."""
        phases = self.subject.pre_grad
        code = rebuild(phases[0].first, "") if phases else self.subject.handed_on
        names = [[node.name for node in each.inputs] for each in (code, self.subject.captured) if each]
        return code if names[1:] and names[0] == names[1] else None

    def pre_grad(self) -> list[PhaseCall]:
        phases, arity = self.subject.pre_grad, len(self.subject.captured.inputs)
        if len(phases) != 1 or len(names := input_names(phases[0])) != arity:
            return []
        return [PhaseCall(phases[0], "", names, self.call)]

    def joint(self) -> list[PhaseCall]:
        """Without tangents, only the forward part of a joint graph runs."""
        calls, found = self.piece_calls(compiled=False), []
        for piece, call in calls:
            if phase := piece.phases.get("joint"):
                given = dict(zip(call.names, call.inputs, strict=True))
                for _, backward in calls[1:] if len(calls) == 2 else ():
                    given = dict(zip(backward.names, backward.inputs, strict=True)) | given
                names = [name for name in input_names(phase) if name in given]
                joined = replace(call, inputs=[given[name] for name in names], names=names, written=set())
                found.append(PhaseCall(phase, "backward" if self.call.tangents else "forward", names, joined))
        return found


def post_grad(piece: Piece, call: Call) -> list[PhaseCall]:
    phase = piece.phases.get("post_grad")
    is_fit = phase and input_names(phase) == call.names
    return [PhaseCall(phase, piece.direction, call.names, call)] if phase and is_fit else []
