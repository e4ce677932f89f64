"""Where the run did without the CUDA graphs that it asked for."""

from __future__ import annotations

from collections.abc import Sequence

from dynascope.analysis.parts import Part
from dynascope.analysis.resources import Remark


def cuda_graph_remarks(parts: Sequence[Part]) -> list[Remark]:
    """Whole graphs first. One that torch gave no line for stands at its function."""
    found: dict[object, Remark] = {}
    for part in parts:
        for gap in part.recording.cuda_graph_gaps:
            graph = part.graphs.get(gap.graph)
            function = part.function_of(graph) if graph else None
            whose = f" for {part.name(function.id)}" if function and function.id else ""
            what = f"skipped{whose}" if gap.kind == "skipped" else f"split around this line{whose}"
            backward = " (backward)" * (gap.direction == "backward")
            text = f"{what}{backward}: {gap.reason or 'torch gave no reason'}"
            location = gap.location or (function.location if function else None)
            if gap.kind == "split" and not gap.location:
                text = text.replace(" around this line", "", 1)
            remark = Remark(kind=gap.kind, text=text, place=part.places.maybe(location))
            found.setdefault((text, part.places.key(location)), remark)
    return sorted(found.values(), key=lambda remark: remark.kind)
