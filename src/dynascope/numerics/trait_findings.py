"""Holds the traits of a graph's outputs against eager's, and finds the line and the pass of a difference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from dynascope.numerics import causes
from dynascope.numerics.call import Call
from dynascope.numerics.casts import skipped_rounding
from dynascope.numerics.code import Code, Node, interpret
from dynascope.numerics.discovery import Discovery
from dynascope.numerics.failures import excuse
from dynascope.numerics.judge import Mismatch
from dynascope.numerics.passes import Judge, wrong_pass
from dynascope.numerics.stages import PhaseCall, Stages, post_grad
from dynascope.numerics.traits import Difference, Traits, differences, traits_of
from dynascope.torch_internals import dispatch


def _traits(call: Call, outputs: Sequence[Any], args: Sequence[Any]) -> dict[str, Traits]:
    return traits_of(
        {f"output {i}": v for i, v in enumerate(outputs)}, dict(zip(call.names, args, strict=True))
    )


def trait_findings(
    stages: Stages, outputs: Sequence[Any], args: Sequence[Any], known: set[str]
) -> list[Discovery]:
    """One of each kind not yet in `known`. Eager runs with no lens, as a lens changes strides."""
    call = stages.call
    eager = _traits(call, *call.replay(stages.subject.captured))
    found = []
    for difference in differences(_traits(call, outputs, args), eager):
        if (key := f"{difference.kind} {difference.lesser}") not in known:
            known.add(key)
            found.append(_explain(stages, difference, eager))
    if "cast" not in known and (cast := skipped_rounding(stages.subject.captured, call, outputs, args)):
        known.add("cast")
        found.append(cast)
    return found


def overreach(stages: Stages, outputs: Sequence[Any]) -> Discovery | None:
    """An output that spans more than its storage, which cannot be read to compare it."""
    short = [i for i, output in enumerate(outputs) if torch.is_tensor(output) and dispatch.is_freed(output)]
    if not short:
        return None
    captured, values = stages.subject.captured, dict[Node, Any]()
    eager, _ = stages.call.replay(lambda *args: captured.run(args, values))
    for index in (index for index in short if not dispatch.is_freed(eager[index])):
        got = dispatch.local(outputs[index])
        needed = (got.storage_offset() + dispatch.extent(got)) * got.itemsize
        message = (
            f"output {index} spans {needed} bytes of a storage that has {got.untyped_storage().nbytes()}, "
            "where eager's fits"
        )
        found = Discovery("divergence", "", message, details=["Reading it gives garbage, or crashes."])
        found.blame(causes.views_behind(captured.outputs[index], values))
        return found
    return None


def _explain(stages: Stages, difference: Difference, eager: dict[str, Traits]) -> Discovery:
    call, subject = stages.call, stages.subject
    found = Discovery(difference.kind, "backend", difference.description, lesser=difference.lesser)
    found.details.append(difference.risk)
    values: dict[Node, Any] = {}
    call.replay(lambda *args: subject.captured.run(args, values))
    output = subject.captured.outputs[call.index_of(difference.label)]
    chain = causes.views_behind(output, values)
    found.blame(chain[::-1] if difference.is_shared or difference.kind == "layout" else chain)
    if subject.pieces:
        in_aot = differences(_traits(call, *call.replay(stages.compiled, route=interpret)), eager)
        is_early = any((each.kind, each.label) == (difference.kind, difference.label) for each in in_aot)
        is_inductor = subject.pieces[0].inductor_settings is not None
        found.stage = "aot" if is_early else "inductor" if is_inductor else "backend"
    if difference.kind == "layout" and (node := causes.first_other_layout(subject.captured, output, values)):
        found.blame([node])
        found.details.append(
            f"Tracing gave the result of {found.operators[0]} other strides than it really has."
        )
    elif difference.is_shared and subject.pieces:
        try:
            _name_pass(stages, found)
        except Exception as error:  # The finding stands without it.
            excuse(error)
    return found


def _name_pass(stages: Stages, found: Discovery) -> None:
    pieces = stages.piece_calls(compiled=False)
    for each in [*stages.pre_grad(), *stages.joint(), *(p for pair in pieces for p in post_grad(*pair))]:
        if wrong := wrong_pass(each.phase, each.direction, each.names, _sharing_judge(each, stages))[0]:
            named = wrong.describe(each.call, lambda _: [])
            found.transform, found.definition = named.transform, named.definition
            found.details += [f"It is {wrong.title} that makes it so.", *named.details]
            found.stage = named.stage
            return


def _sharing_judge(each: PhaseCall, stages: Stages) -> Callable[[Code], Judge]:
    # The later outputs are saved for backward, and may share what they like.
    count = len(stages.subject.captured.outputs) + len(stages.call.written)

    def traits(code: Code) -> dict[str, Traits]:
        outputs, args = each.call.replay(code)
        return _traits(each.call, outputs[:count], args)

    def judging(first: Code) -> Judge:
        wanted = traits(first)

        def judge(code: Code) -> Mismatch | None:
            shared = (found for found in differences(traits(code), wanted) if found.is_shared)
            return next((Mismatch(found.label, found.description) for found in shared), None)

        return judge

    return judging
