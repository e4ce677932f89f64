"""Holds one real call of a graph against eager, and says where and at which stage it went wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dynascope.numerics import Incomparable, causes
from dynascope.numerics.assumptions import broken_assumption, mishandled_overlap
from dynascope.numerics.call import Call, Results
from dynascope.numerics.code import Code, Excerpt, Node, Piece, ancestors, site_of
from dynascope.numerics.discovery import Discovery, operator_phrase
from dynascope.numerics.draws import OtherDraws
from dynascope.numerics.failures import excuse
from dynascope.numerics.judge import Baseline, Mismatch, other_type
from dynascope.numerics.lenses import Fill
from dynascope.numerics.narrow import Culprit, InductorSearch, wrong_decomposition
from dynascope.numerics.nonfinite import Origin, find_origin, follows_numpy
from dynascope.numerics.operators import wrong_fake
from dynascope.numerics.passes import Judge, wrong_pass
from dynascope.numerics.recomputation import drawn_again
from dynascope.numerics.reproducer import Reproducer
from dynascope.numerics.stages import PhaseCall, Stages, post_grad
from dynascope.numerics.summary import worst_kind
from dynascope.numerics.trace import Trace
from dynascope.numerics.trait_findings import overreach
from dynascope.torch_internals import dispatch
from dynascope.torch_internals.dispatch import Lens, foreign

WORDS = {"nan": "NaN", "inf": "an infinity"}


class Examination:
    def __init__(self, stages: Stages) -> None:
        self._stages, self._subject, self._call = stages, stages.subject, stages.call
        self._eager, self._aot, self._recorder = stages.eager, stages.aot, stages.recorder
        self.compared = False
        self.notes: list[str] = []
        self._passes_are_right = False  # Whether the graph was seen to be right after the last phase tried.

    def rerun(self) -> Results:
        return self._call.run(self._stages.compiled)

    def malformed(self, outputs: Sequence[Any]) -> Discovery | None:
        """What makes it pointless or unsafe to look at the numbers."""
        found = wrong_fake(self._subject.captured, self._call) if self._call.fence else None
        found = found or overreach(self._stages, outputs)
        self.compared = found is not None
        return found

    def examine(self, actual: Results, *, only_non_finite: bool = False) -> Discovery | None:
        """`actual` is what the compiled graph gave."""
        baseline = None
        try:
            baseline = Baseline(self._eager, self._call.unchanged)
            mismatches = baseline.mismatches(actual)
        except Incomparable as reason:
            self.notes.append(f"not compared: {reason}")
            mismatches = []
            if (
                isinstance(reason, OtherDraws)
                and not only_non_finite
                and (found := self._other_dtype(actual))
            ):
                return found
        self.compared = baseline is not None
        kind = worst_kind(actual)
        if kind and baseline:
            actual = baseline.defined(actual)
            kind = worst_kind(actual)
        if kind == "nan" or (kind and not mismatches):
            found = self._non_finite(kind, actual, baseline)
            if found:
                return found
        spoiled = [m for m in mismatches if worst_kind(actual.get(m.label))]
        mismatches = spoiled if spoiled or only_non_finite else mismatches
        if baseline and mismatches:
            return self._divergence(baseline, mismatches[0], actual)
        if kind == "nan" and not self._note_arrival():
            return untraced(kind, "no single operator could be blamed")
        return None

    def _other_dtype(self, actual: Results) -> Discovery | None:
        """All that can be compared when eager draws its own numbers, since shapes may depend on those."""
        eager = self._call.run(self._subject.captured, [Fill()])
        label = next(
            (each for each, t in eager.items() if each in actual and actual[each].dtype != t.dtype), None
        )
        if label is None:
            return None
        trace, mismatch = self._decomposable(), other_type(label, actual[label], eager[label])
        nodes = trace.leading_to(self._call.run(self._subject.captured, [trace, Fill()])[label])
        if found := self._in_decompositions(nodes):
            found.reproducer = None  # It would hold the draws against each other too.
        else:
            found = Discovery("divergence", "", f"the compiled graph leaves eager: {mismatch.description}")
            found.blame(nodes[::-1])
            found.details.append("It could not be narrowed, so all the operators that lead to it are listed.")
        return found

    def _non_finite(self, kind: str, actual: Results, baseline: Baseline | None) -> Discovery | None:
        in_eager = in_aot = None
        if baseline and worst_kind(baseline.eager) in (kind, "nan"):
            in_eager = find_origin(kind, lambda lens: self._eager([lens, Fill()]))
        if self._subject.pieces:
            in_aot = find_origin(kind, lambda lens: self._aot([lens]))
        elif baseline is None:
            in_eager = find_origin(kind, lambda lens: self._call.run(self._subject.captured, [lens, Fill()]))
        origin = in_eager or in_aot
        if origin is None:
            return None
        found = _describe_origin(kind, origin, "eager" if in_eager else "aot")
        found.compiled_sites = [site_of(node) for node in in_aot.excerpt.operators] if in_aot else []
        if in_eager and follows_numpy(self._subject.captured, site_of(origin.excerpt.operators[0])):
            found.stage = ""
            found.details.append(
                "The captured graph does so too, but it imitates NumPy, which itself may not."
            )
        elif in_eager:
            found.details.append("Eager does the same on these inputs, so the compiler is not the cause.")
        elif baseline:
            found.details.append("Eager does not: the graph that AOTAutograd traced is the first that does.")
        if self._call.tangents and site_of(origin.excerpt.operators[0]).direction == "forward":
            found.details.append(
                "It arises in the forward pass, where it is masked, and spoils the backward."
            )
        return found

    def _note_arrival(self) -> bool:
        given = dict(zip(self._call.names, self._call.inputs, strict=True))
        given |= {f"the gradient that reached output {i}": t for i, t in self._call.tangents.items()}
        name = next((name for name, value in given.items() if worst_kind(value) == "nan"), None)
        if name:
            self.notes.append(f"{name} already held NaN, so that arose outside this graph")
        return bool(name)

    def _divergence(self, baseline: Baseline, mismatch: Mismatch, actual: Results) -> Discovery | None:
        pieces = self._subject.pieces
        stage = "inductor" if pieces and pieces[0].inductor_settings is not None else "backend"
        early = baseline.mismatches(self._aot()) if pieces else []
        if not pieces and self._call.random_state:
            self._give_up("this backend may draw random numbers in a way of its own")
            return None
        if found := broken_assumption(self._stages, "aot" if early else stage, mismatch):
            found.reproducer = self._unplaced(stage, mismatch, actual).reproducer
        elif not pieces:
            found = self._unplaced(stage, mismatch, actual)
        elif early:
            mismatch = next((m for m in early if m.label == mismatch.label), early[0])
            found = drawn_again(self._stages, baseline, mismatch) or self._in_aot(mismatch)
        else:
            placed = self._in_pieces(stage)
            if placed is None and self._call.random_state:
                self._give_up("the kernels may draw random numbers in another order than their graph")
                return None
            found = placed or self._unplaced(stage, mismatch, actual)
            if not found.transform and (cause := self._other_sharing(actual, mismatch)):
                found = replace(cause, stage=stage, reproducer=found.reproducer)
        if found.message.endswith("changes the result"):
            found.message += f": {mismatch.description}"
        elif mismatch.description not in found.message:
            found.details.insert(0, f"In the whole graph, {mismatch.description}.")
        kind = worst_kind(actual.get(mismatch.label))
        if kind and kind != worst_kind(baseline.eager.get(mismatch.label)):
            found.kind = kind
        return found

    def _give_up(self, reason: str) -> None:
        self.compared = False
        self.notes.append(f"not compared: the results differ, but {reason}")

    def _unplaced(self, stage: str, mismatch: Mismatch, actual: Results) -> Discovery:
        """Names the operator that yields the wrong result, when nothing smaller can be blamed."""
        trace = Trace()
        result = (self._call.unchanged() | self._eager([trace, Fill()]))[mismatch.label]
        found = Discovery("divergence", stage, f"the backend's result leaves eager's: {mismatch.description}")
        excerpt = trace.excerpt(result)
        found.blame(excerpt.operators[::-1], excerpt)
        found.details.append("It could not be narrowed, so all the operators that lead to it are listed.")
        found.reproducer = Reproducer(excerpt, mismatch, result=actual[mismatch.label].clone())
        return found

    def _gives(self, code: Code, actual: Results) -> bool:
        """Whether eager does, with `code` in place of the captured graph."""
        altered = Baseline(lambda lenses, wide: self._eager(lenses, wide, code), self._call.unchanged)
        return not altered.mismatches(actual)

    def _is_backends_edit(self, results: Results) -> bool:
        try:
            return bool((code := self._stages.handed_on()) and self._gives(code, results))
        except Exception as error:  # The backend's graph may take or give other things.
            excuse(error)
            return False

    def _other_sharing(self, actual: Results, mismatch: Mismatch) -> Discovery | None:
        cause = causes.other_sharing(
            self._subject.captured,
            lambda code: self._eager([Fill()], code=code),
            lambda code: self._gives(code, actual),
        )
        if cause is None:
            return None
        found = Discovery("divergence", "", f"{cause[1]}: {mismatch.description}")
        found.blame([cause[0]])
        found.details.append("With that one change, eager gives the compiled results.")
        return found

    def _in_passes(self, phases: Sequence[PhaseCall]) -> Discovery | None:
        self._passes_are_right = False
        for each in phases:
            try:
                if found := self._in_phase(each):
                    return found
            except Exception as error:  # What else is known of the fault still stands.
                self.notes.append(f"the passes could not be tried one by one: {excuse(error)}")
        return None

    def _in_phase(self, each: PhaseCall) -> Discovery | None:
        call = each.call

        def run(code: Code, lenses: Sequence[Lens], wide: bool = False) -> Results:
            return call.run(code, [*lenses, *self._recorder()], wide=wide)

        def judging(first: Code) -> Judge:
            baseline = Baseline(lambda lenses, wide: run(first, lenses, wide), call.unchanged)

            return lambda code: next(iter(baseline.mismatches(run(code, [Fill()]))), None)

        wrong, self._passes_are_right = wrong_pass(each.phase, each.direction, each.names, judging)
        if wrong is None or self._is_wrong_with(wrong.before, each):
            return None
        found = wrong.describe(call, lambda _: [Fill(), *self._recorder()])
        excerpts = []
        for code in (wrong.before, wrong.after):
            trace = Trace()
            excerpts.append(
                trace.excerpt((call.unchanged() | run(code, [trace, Fill()]))[wrong.mismatch.label])
            )
        found.reproducer = Reproducer(excerpts[0], wrong.mismatch, graph=excerpts[1])
        return found

    def _is_wrong_with(self, code: Code, each: PhaseCall) -> bool:
        """Whether the results are still wrong with `code` in place of the only piece.

        AOTAutograd makes some outputs itself, whatever the graph gives for them.
        """
        pieces = self._subject.pieces
        if each.phase.kind != "joint" or pieces[1:] or self._call.needs_grad or self._call.random_state:
            return False
        if each.names != [node.name for node in pieces[0].code.inputs]:
            return False
        results = self._call.run(self._stages.compiled, [Fill()], route=lambda _, args: code.run(args))
        return bool(Baseline(self._eager, self._call.unchanged).mismatches(results))

    def _decomposable(self) -> Trace:
        """A trace that keeps the inputs of each operator which has a decomposition."""
        tables = [piece.decompositions for piece in self._subject.pieces[:1]]
        return Trace(keep={dispatch.base_name(op).rstrip("_") for table in tables for op in table})

    def _in_decompositions(self, nodes: Sequence[Node]) -> Discovery | None:
        for piece in self._subject.pieces[:1]:
            if culprit := wrong_decomposition(nodes, piece.decompositions, self._stages.compiler):
                what = f"the decomposition of {operator_phrase(culprit.nodes)}"
                return _describe_culprit("aot", what, culprit, transform=what)
        return None

    def _in_aot(self, mismatch: Mismatch) -> Discovery:
        if found := self._in_passes(self._stages.pre_grad()):
            return found
        eager, aot = self._decomposable(), Trace()
        result = (self._call.unchanged() | self._eager([eager, Fill()]))[mismatch.label]
        if found := self._in_decompositions(eager.leading_to(result)) or self._in_passes(
            self._stages.joint()
        ):
            return found
        results = self._call.unchanged() | self._aot([aot])
        autocast = any(enabled for _, enabled, _ in self._call.modes.autocast)
        if cause := causes.other_precision(eager.leading_to(result), aot, autocast=autocast):
            found = Discovery("divergence", "", f"{cause[1]}: {mismatch.description}")
            found.blame(cause[0])
        is_edited = self._is_backends_edit(results)
        what = "the graph that the backend made" if is_edited else "AOTAutograd's graph"
        found = found or self._other_sharing(results, mismatch)
        if not found:
            found = departure("", what, eager, result, aot, mismatch)
            if not is_edited and (overlap := mishandled_overlap(self._stages)):
                found.message = f"{overlap[0]}: {mismatch.description}"
                found.sites.append(overlap[1])
                found.details.insert(0, "Traced again with each input in its own memory, the graph is right.")
        found.stage = "backend" if is_edited else "aot"
        found.details[:0] = ["It is already wrong when the backend hands it to torch's compiler."] * is_edited
        found.reproducer = Reproducer(
            eager.excerpt(result), mismatch, graph=aot.excerpt(results[mismatch.label])
        )
        return found

    def _in_pieces(self, stage: str) -> Discovery | None:
        """Holds each compiled piece against its own graph, on the inputs that it really gets."""
        calls = self._stages.piece_calls(compiled=True)
        return next(filter(None, (self._in_piece(stage, piece, call) for piece, call in calls)), None)

    def _in_piece(self, stage: str, piece: Piece, call: Call) -> Discovery | None:
        baseline = Baseline(
            lambda lenses, wide: call.run(piece.code, [*lenses, *self._recorder()], wide=wide), call.unchanged
        )
        actual = call.run(lambda *args: foreign(piece.compiled, list(args)))
        mismatches = baseline.mismatches(actual)
        if not mismatches:
            return None
        if found := self._in_passes(post_grad(piece, call)):
            return found
        values: dict[Node, Any] = {}
        call.run(lambda *args: piece.code.run(args, values), [Fill(), *self._recorder()])
        inputs = piece.code.inputs
        values.update(zip(inputs, call.inputs, strict=True))  # As they were before any change in place.
        results = [*piece.code.outputs, *inputs]
        wrong = [results[call.index_of(mismatch.label)] for mismatch in mismatches]
        wrong += [user for n in wrong if n in inputs for user in n.users if dispatch.is_mutating(user.target)]
        compiler = "Inductor" if stage == "inductor" else "the backend"
        if stage == "inductor" and (found := self._narrowed(piece, values, wrong)):
            return found
        if call.random_state and piece.direction == "forward":
            return None  # Only operators that failed without any random draw are proof enough.
        # What also feeds a right result is unlikely to be the cause.
        right = [n for n in results if n in values and n not in wrong]
        last = [node for node in wrong if node not in inputs][:1]
        related = ancestors(last) - ancestors(right) | set(last)
        nodes = [n for n in piece.code.graph.nodes if n in related and dispatch.is_operator(n.target)]
        mismatch = mismatches[0]
        # A fault that needs the whole graph, such as one of dynamic shapes, is shown with the real kernels.
        whole = Excerpt(piece.code.graph, call.inputs)
        reproducer = Reproducer(whole, mismatch, call.index_of(mismatch.label), piece=piece)
        if call.random_state or not piece.source or piece.code.attributes:
            trace = Trace()
            result = (call.unchanged() | call.run(piece.code, [trace, Fill(), *self._recorder()]))[
                mismatch.label
            ]
            reproducer = Reproducer(trace.excerpt(result), mismatch, result=actual[mismatch.label])
        found = _describe_culprit(
            stage,
            f"{compiler}'s code around {operator_phrase(nodes)}",
            Culprit(nodes[::-1], whole, mismatch, reproducer),
        )
        found.details.append("No smaller part shows it alone. These operators feed only wrong results.")
        return found

    def _narrowed(self, piece: Piece, values: dict[Node, Any], wrong: list[Node]) -> Discovery | None:
        try:
            search = InductorSearch(piece, values, wrong, self._stages.compiler)
            culprit = search.search()
            overwrite = None if culprit else search.overwrite()
        except Exception as error:  # The compiler under suspicion may well fail on a part.
            self.notes.append(f"narrowing stopped early: {excuse(error)}")
            return None
        if not (culprit := culprit or overwrite):
            return None
        what = operator_phrase(culprit.nodes)
        found = _describe_culprit("inductor", f"Inductor's code for {what}", culprit)
        found.transform = f"the lowering of {what}"
        if overwrite:
            found.message = "Inductor's code overwrites an input that it also reads, which changes the result"
            found.details.append("The same operators are right when the input's new value goes elsewhere.")
        else:
            found.sites.reverse()  # The last of a group is the first whose result is wrong.
            found.details += ["Its lowering or its kernel is at fault, not a pass."] * self._passes_are_right
        return found


def untraced(kind: str, reason: str) -> Discovery:
    return Discovery(kind, "", f"a result holds {WORDS[kind]} that could not be traced: {reason}")


def departure(
    stage: str, what: str, eager: Trace, result: Any, other: Trace, mismatch: Mismatch
) -> Discovery:
    """Blames the first of eager's operators whose value the other run never had."""
    node = eager.departure(result, other)
    nodes = [node] if node else [n for n in eager.excerpt(result).operators if site_of(n).stack_trace][-1:]
    place = f" at {operator_phrase(nodes)}" if nodes else ""
    found = Discovery("divergence", stage, f"{what} leaves eager{place}: {mismatch.description}")
    found.blame(nodes)
    if node and (cause := causes.at_departure(node, other)):
        found.message = f"{what} leaves eager{place}, {cause}: {mismatch.description}"
    found.details.append("The place was found by matching the values of the two runs, so it is approximate.")
    return found


def _describe_culprit(stage: str, what: str, culprit: Culprit, transform: str = "") -> Discovery:
    found = Discovery("divergence", stage, f"{what} is wrong: {culprit.mismatch.description}")
    found.blame(culprit.nodes, culprit.excerpt)
    found.reproducer, found.transform = culprit.reproducer, transform
    return found


def _describe_origin(kind: str, origin: Origin, stage: str) -> Discovery:
    nodes = origin.excerpt.operators
    found = Discovery(
        kind, stage, f"{operator_phrase(nodes)} made {WORDS[kind]}, which reaches {origin.spoiled}"
    )
    found.blame(nodes, origin.excerpt)
    found.details += filter(None, [origin.example])
    found.cause = origin.infinity
    found.reproducer = Reproducer(origin.excerpt)
    return found
