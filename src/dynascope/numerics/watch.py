"""Stands between a job and one compiled graph: lets each call through, and picks those to examine."""

from __future__ import annotations

import dataclasses
import functools
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from dynascope.numerics import Incomparable
from dynascope.numerics.call import Call, Modes, RandomState, copy_all, require_memory
from dynascope.numerics.code import Code, cursor
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.examine import Examination, untraced
from dynascope.numerics.failures import excuse
from dynascope.numerics.memory import Footprint, require_room
from dynascope.numerics.narrow import Compiler
from dynascope.numerics.operators import OwnDraws, has_custom_operators, wrong_fake
from dynascope.numerics.quiet import without_logs, without_warnings
from dynascope.numerics.stages import Stages, Subject
from dynascope.numerics.summary import worst_kind
from dynascope.numerics.timing import is_capturing
from dynascope.numerics.trait_findings import trait_findings
from dynascope.numerics.traits import sharing
from dynascope.recording.checks import ALREADY_WRONG
from dynascope.recording.model import Finding, NumericsCheck
from dynascope.torch_internals import dispatch, patching

Symptoms = set[tuple[int, str]]
"""Which results are not finite: the index, and `nan` or `inf`."""

_MOST_BLAMELESS = 5
_MOST_SHARINGS = 16
_FIRST_RECHECK = 8  # Then every call whose number is a power of two.
_NUMBERS = (bool, int, float, str, type(None))


@dataclass
class Host:
    """What the watches of one capture share."""

    first_calls: int
    compiler: Compiler
    guard: Callable[[], AbstractContextManager[Any]]  # Keeps a fault of ours from the job.
    report: Callable[[Discovery, NumericsCheck, int], Finding]
    register: Callable[[NumericsCheck], None]
    untimed: Callable[[], AbstractContextManager[Any]]
    active: bool = True
    seen_nan: bool = False
    captures: int = 0  # CUDA graphs that are being recorded, by any thread.
    stand_in: Callable[[Subject, Sequence[Any]], Any] | None = None  # Runs in place of every compiled graph.
    awaited: weakref.WeakSet[_Visit] = dataclasses.field(default_factory=weakref.WeakSet)  # With hooks.

    @property
    def is_capturing(self) -> bool:
        """Reading a tensor would then break the recording, and running anything would join it."""
        return bool(self.captures) or is_capturing()

    def remove_hooks(self) -> None:
        """Take our hooks off autograd's nodes. The backward passes still to come go unchecked."""
        for visit in list(self.awaited):
            while visit.handles:
                visit.handles.pop().remove()

    @contextmanager
    def running(self, stand_in: Callable[[Subject, Sequence[Any]], Any]) -> Iterator[None]:
        self.stand_in = stand_in
        try:
            yield
        finally:
            self.stand_in = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        active, self.active = self.active, False
        try:
            yield
        finally:
            self.active = active


class _Direction:
    def __init__(self, graph: str, name: str) -> None:
        self.check = NumericsCheck(graph, name)
        self.settled: dict[tuple[int, str], Finding | None] = {}  # Symptoms already looked into.
        self.diverged = False
        self.blameless = 0  # How many NaN results turned out not to be this graph's doing.

    def note(self, text: str) -> None:
        if text not in self.check.notes and len(self.check.notes) < 5:
            self.check.notes.append(text)


@dataclass(eq=False)
class _Visit:
    """One call, from its forward pass to the end of its backward."""

    number: int
    early: bool  # Whether it is held against eager, whatever its results.
    is_recheck: bool = False
    call: Call | None = None
    refusal: str = ""
    versions: dict[int, int] = dataclasses.field(default_factory=dict)  # Of inputs held without a copy.
    symptoms: Symptoms = dataclasses.field(default_factory=set)
    queued: bool = False
    over: bool = False
    handles: list[Any] = dataclasses.field(default_factory=list)  # Of its hooks.

    def replayable(self) -> Call:
        if self.call is None:
            raise Incomparable(self.refusal)
        for index, tangent in self.call.tangents.items():
            require_memory(tangent, f"the gradient of output {index}")
        for index, version in self.versions.items():
            require_memory(self.call.inputs[index], self.call.names[index])
            if dispatch.version(self.call.inputs[index]) != version:
                raise Incomparable(f"{self.call.names[index]} was changed in place after the call began")
        return self.call


class Watch:
    def __init__(
        self, host: Host, graph: str, subject: Subject, names: list[str], footprint: Footprint, refusal: str
    ) -> None:
        """With a `refusal`, the graph is never run again: non-finite results are only reported."""
        self._host, self._subject, self._footprint = host, subject, footprint
        held = {name: value for name, value in subject.captured.attributes.items() if torch.is_tensor(value)}
        self._names, self._held = [*names, *held], list(held.values())
        self._refusal = refusal or _unfit_for_replay(subject.captured)
        self._forward, self._backward = _Direction(graph, "forward"), _Direction(graph, "backward")
        self._written: set[int] | None = None  # Unknown until a call has been examined.
        self._sharings: set[object] = set()
        self._layouts: set[object] = set()  # Of the inputs with which the outputs' traits were compared.
        self._odd_traits: set[str] = set()
        self._fence = functools.partial(OwnDraws, {}) if has_custom_operators(subject.captured) else None

    def around(self, call: patching.Call) -> Iterator[None]:
        if self._host.stand_in:
            call.function, call.args = self._host.stand_in, (self._subject, call.args)
        if self._host.stand_in or not self._host.active or cursor.busy:
            return
        if self._host.is_capturing:
            with self._host.guard():
                self._count(self._forward)
                self._forward.note("not compared while a CUDA graph was being captured")
            return
        lists = self._subject.lists
        given = (x for i, arg in enumerate(call.args) for x in (arg if i in lists else [arg]))
        visit, args = None, [*given, *self._held]
        with self._working(self._forward):
            visit, first = self._arrive(args), dispatch.next_sequence_number()
        yield
        if visit and call.error is None:
            with self._working(self._forward):
                made = range(first, dispatch.next_sequence_number())
                self._leave(visit, args, dispatch.leaves(call.result), made)
        elif visit and visit.early and self._fence and isinstance(call.error, Exception):
            with self._working(self._forward):
                self._explain_failure(visit)

    @contextmanager
    def _working(self, direction: _Direction) -> Iterator[None]:
        start = time.perf_counter()
        with self._host.untimed(), self._host.guard(), dispatch.unobserved():
            yield
        direction.check.seconds += time.perf_counter() - start

    def _count(self, direction: _Direction) -> int:
        if not direction.check.calls:
            self._host.register(direction.check)
        direction.check.calls += 1
        return direction.check.calls

    def _arrive(self, args: Sequence[Any]) -> _Visit:
        number = self._count(self._forward)
        shared = sharing(args)
        is_new = shared not in self._sharings and len(self._sharings) < _MOST_SHARINGS
        if is_new:
            self._sharings.add(shared)
        is_due = number >= _FIRST_RECHECK and number.bit_count() == 1
        is_recheck = number > self._host.first_calls and (is_new or is_due)
        visit = _Visit(number, is_recheck or number <= self._host.first_calls, is_recheck)
        try:
            visit.call = self._keep(visit, args)
        except (Incomparable, RuntimeError) as error:  # The latter if the copies do not fit after all.
            visit.refusal = excuse(error)
        return visit

    def _keep(self, visit: _Visit, args: Sequence[Any]) -> Call:
        if self._refusal:
            raise Incomparable(self._refusal)
        tensors = {index: arg for index, arg in enumerate(args) if not _is_constant(arg)}
        for index, arg in tensors.items():
            require_memory(arg, self._names[index])
            if not isinstance(arg, torch.Tensor) or not dispatch.is_plain(dispatch.local(arg)):
                raise Incomparable(
                    f"{self._names[index]} is not a plain dense tensor, so it cannot be copied"
                )
        modes = Modes.now()
        given = len(args) - len(self._held)
        needs_grad = {index: t.is_leaf for index, t in tensors.items() if t.requires_grad and index < given}
        if visit.early or self._written is None:
            require_room(args, self._footprint, training=modes.grad and bool(needs_grad))
            copied = list(tensors)
        else:  # What the graph leaves alone needs no copy: it is still there if a NaN shows.
            storages = {dispatch.storage_id(args[index]) for index in self._written}
            copied = [index for index, t in tensors.items() if dispatch.storage_id(t) in storages]
        inputs = [arg.detach() if index in needs_grad else arg for index, arg in enumerate(args)]
        visit.versions = {index: dispatch.version(t) for index, t in tensors.items()}
        for index, copy in zip(copied, copy_all([args[index] for index in copied]), strict=True):
            inputs[index] = copy
            del visit.versions[index]
        written = set(self._written or ())
        call = Call(inputs, self._names, modes, RandomState(), needs_grad, written=written, held=self._held)
        call.lists, call.is_distributed = self._subject.lists, self._subject.is_distributed
        call.fence = self._fence
        return call

    def _leave(self, visit: _Visit, args: Sequence[Any], outputs: list[Any], made: range) -> None:
        call = visit.call
        if call and call.random_state and call.random_state.is_current():
            call.random_state = None
        if call and not visit.versions:
            call.notice_changes(args)
        changed = [args[index] for index in sorted(call.written)] if call else []
        symptoms, compared = _symptoms([*outputs, *changed]), self._forward.check.compared
        if self._deserves_a_look(self._forward, visit, symptoms):
            self._examine(self._forward, visit, symptoms, (outputs, args))
        if call and visit.early and self._forward.check.compared > compared and not self._forward.diverged:
            self._compare_traits(visit.number, call, outputs, args)
        if call and not visit.versions:
            self._written = set(call.written)
        spoiled = self._host.seen_nan and any(kind == "nan" for _, kind in symptoms)
        if made and not spoiled and not dispatch.compiles_backward():
            self._await_backward(visit, outputs, made)

    def _explain_failure(self, visit: _Visit) -> None:
        """Inductor's own checks of a custom operator's results name neither it nor its line."""
        if visit.call is None or self._forward.diverged:
            return
        with _unnoticed():
            found = wrong_fake(self._subject.captured, visit.call)
        if found:
            self._host.report(found, self._forward.check, visit.number)
            self._forward.diverged = True

    def _compare_traits(self, number: int, call: Call, outputs: list[Any], args: Sequence[Any]) -> None:
        layout = sharing(args), tuple((t.shape, t.stride()) for t in dispatch.tensors(args))
        if layout in self._layouts:
            return
        self._layouts.add(layout)
        call = dataclasses.replace(call, fence=None)  # It would change strides, and has found no draw.
        stages = Stages(self._subject, call, self._host.compiler)
        try:
            with _unnoticed():
                discoveries = trait_findings(stages, outputs, args, self._odd_traits)
        except Exception as error:  # As in `_examine`.
            self._forward.note(f"strides and shared memory were not compared: {excuse(error)}")
            discoveries = []
        for found in discoveries:
            self._host.report(found, self._forward.check, number)

    def _deserves_a_look(self, direction: _Direction, visit: _Visit, symptoms: Symptoms) -> bool:
        known = {id(f): f for symptom in symptoms if (f := direction.settled.get(symptom))}
        for finding in known.values():
            finding.count += 1
        if symptoms - direction.settled.keys():
            given = [*visit.call.inputs, *visit.call.tangents.values()] if visit.call else []
            return not (self._host.seen_nan and (not visit.call or worst_kind(given) == "nan"))
        if visit.early and direction is self._backward and self._forward.diverged:
            direction.note(ALREADY_WRONG)
        return visit.early and not (known or direction.diverged or self._forward.diverged)

    def _examine(
        self,
        direction: _Direction,
        visit: _Visit,
        symptoms: Symptoms,
        seen: tuple[list[Any], Sequence[Any]] | None,
    ) -> None:
        """`seen` has the outputs and inputs of a forward pass. A backward pass is run again."""
        kind = max((kind for _, kind in symptoms), default="")  # NaN is worse, and sorts later.
        found = None
        try:
            call = visit.replayable()
            if visit.versions:
                require_room(call.inputs, self._footprint, training=bool(call.tangents))
            examination = Examination(Stages(self._subject, call, self._host.compiler))
            is_wrong = direction.diverged or self._forward.diverged
            with _unnoticed():
                if not (found := examination.malformed(seen[0]) if seen and not is_wrong else None):
                    actual = call.results(*seen) if seen else examination.rerun()
                    found = examination.examine(actual, only_non_finite=is_wrong)
            direction.check.compared += examination.compared
            for note in examination.notes:
                direction.note(note)
            if not found and kind == "nan" and worst_kind(actual) != "nan":
                found = untraced(kind, "it did not come again when the graph was run on the same inputs")
        except Exception as error:  # A replay runs the user's operators, which may fail in any way.
            reason = excuse(error)
            direction.note(f"not compared: {reason}")
            if kind == "nan" and visit.call and worst_kind(visit.call.tangents) == "nan":
                direction.note("the gradient that reached it already held NaN, so that arose outside it")
            elif kind == "nan":
                found = untraced(kind, reason)
        finding = self._host.report(found, direction.check, visit.number) if found else None
        direction.diverged |= bool(found and found.kind == "divergence")
        self._host.seen_nan |= bool(found and found.kind == "nan")
        direction.blameless += kind == "nan" and not found
        if direction.blameless == _MOST_BLAMELESS:
            direction.note(f"after {_MOST_BLAMELESS} NaN results that it had not caused, no more were traced")
        for symptom in symptoms:
            # A NaN that only passed through says nothing of the next one.
            if found or symptom[1] == "inf" or direction.blameless >= _MOST_BLAMELESS:
                direction.settled.setdefault(symptom, finding if found and found.kind == kind else None)

    def _await_backward(self, visit: _Visit, outputs: list[Any], made: range) -> None:
        """Hooks go on autograd's nodes: one on a tensor would show when the job pickles it."""
        tensors = {i: t for i, t in enumerate(outputs) if torch.is_tensor(t) and dispatch.made_in(t, made)}
        slots: dict[Any, dict[int, int]] = {}
        for index, tensor in tensors.items():
            slots.setdefault(tensor.grad_fn, {})[tensor.output_nr] = index
        for node, indices in slots.items():
            visit.handles.append(node.register_prehook(self._hook(visit, self._tangents_arrive, indices)))
        edges: dict[Any, list[int]] = {}
        for node, index in dispatch.exits(list(tensors.values()), made):
            edges.setdefault(node, []).append(index)
        for node, leaving in edges.items():
            visit.handles.append(node.register_hook(self._hook(visit, self._gradients_leave, leaving)))
        self._host.awaited.add(visit)

    def _hook(self, visit: _Visit, handler: Callable[..., None], where: Any) -> Any:
        def hook(gradients: Sequence[Any] = (), *_: Any) -> None:
            if self._host.active and not visit.over and not self._host.is_capturing:
                with self._working(self._backward):
                    handler(visit, where, gradients)

        return hook

    def _tangents_arrive(self, visit: _Visit, indices: dict[int, int], gradients: Sequence[Any]) -> None:
        if not visit.queued:
            visit.queued = True
            dispatch.after_backward(self._hook(visit, self._backward_ends, dispatch.backward_keeps_graph()))
        if visit.call:
            visit.call.backward_modes = dataclasses.replace(Modes.now(), grad=False)
            arrived = {index: gradients[slot] for slot, index in indices.items()}
            visit.call.tangents |= {index: g.detach() for index, g in arrived.items() if g is not None}

    def _gradients_leave(self, visit: _Visit, leaving: list[int], gradients: Sequence[Any]) -> None:
        if kind := worst_kind([gradients[index] for index in leaving]):
            visit.symptoms.add((0, kind))

    def _backward_ends(self, visit: _Visit, may_come_again: bool, _: Any) -> None:
        symptoms, visit.symptoms, visit.queued = visit.symptoms, set(), False
        visit.early = self._count(self._backward) <= self._host.first_calls or visit.is_recheck
        visit.is_recheck = False
        if (not visit.call or visit.call.tangents) and self._deserves_a_look(self._backward, visit, symptoms):
            self._examine(self._backward, visit, symptoms, None)
        if not may_come_again:
            visit.call, visit.over = None, True  # The hooks live as long as the job keeps its loss.
        elif visit.call:
            visit.call.tangents = {}


@contextmanager
def _unnoticed() -> Iterator[None]:
    random_state = RandomState()
    try:
        with without_warnings(), without_logs():  # The job's own run has said what there is to say.
            yield
    finally:
        random_state.restore()


def _is_constant(value: Any) -> bool:
    return isinstance(value, _NUMBERS) or type(value).__module__.endswith(
        (".device_mesh", ".placement_types")
    )


def _symptoms(results: Sequence[Any]) -> Symptoms:
    return {(index, kind) for index, value in enumerate(results) if (kind := worst_kind(value))}


def _unfit_for_replay(captured: Code) -> str:
    for code in captured.walk():
        for node in code.graph.nodes:
            if node.op == "call_function" and dispatch.has_effects(node.target):
                return f"running {node.target} again would be noticed outside the graph"
        for name, value in code.attributes.items():
            if not isinstance(value, (torch.fx.GraphModule, torch.Tensor)):
                return f"the graph holds {name} itself, so it cannot run on a copy"
    return ""
