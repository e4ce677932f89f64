"""What holds memory, and what made compiling slow, each as a sentence with its line."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dynascope.analysis.difference import Difference
from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place
from dynascope.recording.memory_use import by_line
from dynascope.recording.model import Graph, Held, Location, Memory, SizeCause
from dynascope.text.terminal import byte_size, counted, duration

_TITLES = {"saved": "saved for backward", "recomputed": "recomputed in backward", "peak": "alive at the peak"}


@dataclass
class Remark:
    kind: str
    text: str
    place: Place | None
    graph: str = ""
    amount: float = 0.0  # Bytes, operators or seconds.
    remedy: str = ""


def memory_title(memory: Memory) -> str:
    return _TITLES.get(memory.kind, memory.kind) + f" of {memory.direction}" * bool(memory.direction)


def _held(part: Part, kind: str, held: Held, graph: str = "") -> Remark:
    what = held.largest if held.tensors == 1 else f"{held.tensors} tensors, the largest {held.largest}"
    return Remark(
        kind, f"{byte_size(held.bytes)}: {what}", part.places.maybe(held.location), graph, held.bytes
    )


def saved_lines(part: Part) -> list[Remark]:
    """Over one call of each frame. Of a frame's cache entries, the one that saves most counts."""
    frames: dict[str, list[Memory]] = {}
    for graph in part.recording.graphs:
        saved, key = [each for each in graph.memory if each.kind == "saved"], part.function_of(graph).id
        frames[key] = max(frames.get(key, []), saved, key=lambda each: sum(memory.bytes for memory in each))
    lines = by_line(held for saved in frames.values() for memory in saved for held in memory.lines)
    return [_held(part, "saved", held) for held in lines]


def memory_at(part: Part, graph: Graph, here: Callable[[Location], bool]) -> list[str]:
    return [
        f"{memory_title(memory)}: {_held(part, memory.kind, held).text} (of {byte_size(memory.bytes)})"
        for memory in graph.memory
        for held in memory.lines
        if held.location and here(held.location)
    ]


def compare_memory(function: str, a: Part, old: Graph, b: Part, new: Graph) -> Iterator[Difference]:
    before, after = (_by_title(graph) for graph in (old, new))
    if not any(memory.kind == "saved" for graph in (old, new) for memory in graph.memory):
        before, after = (
            {k: v for k, v in x.items() if k in y} for x, y in ((before, after), (after, before))
        )
    elif not all(any(memory.kind == "saved" for memory in graph.memory) for graph in (old, new)):
        return  # One run did not record it, or is not of training.
    for title in {**before, **after}:
        sides = [by_line(each.get(title, [])) for each in (before, after)]
        totals = [sum(held.bytes for held in side) for side in sides]
        if abs(totals[1] - totals[0]) > max(totals) / 100 and (
            (title in before and title in after) or "peak" not in title
        ):
            sizes = [
                {part.dump.source_line(h.location): h for h in side}
                for part, side in zip((a, b), sides, strict=True)
            ]
            most = max(
                {**sizes[0], **sizes[1]},
                key=lambda line: abs(_bytes(sizes[1], line) - _bytes(sizes[0], line)),
            )
            texts = [byte_size(_bytes(side, most)) + " from the line that changed most" for side in sizes]
            places = [
                p.places.maybe(s[most].location) if most in s else None
                for p, s in zip((a, b), sizes, strict=True)
            ]
            message = f"{title}: {byte_size(totals[0])} -> {byte_size(totals[1])}"
            yield Difference("memory", function, message, texts[0], texts[1], places[0], places[1])


def _bytes(lines: dict[str, Held], line: str) -> int:
    return lines[line].bytes if line in lines else 0


def _by_title(graph: Graph) -> dict[str, list[Held]]:
    found: dict[str, list[Held]] = {}
    for memory in graph.memory:
        found.setdefault(memory_title(memory), []).extend(memory.lines)
    return found


def compile_remarks(parts: Sequence[Part]) -> list[Remark]:
    """The causes of the largest graphs, then the slowest passes and kernels."""
    part, remarks = parts[0], dict[object, Remark]()
    for graph in sorted(part.recording.graphs, key=lambda graph: -graph.operators):
        for cause in graph.size_causes:
            remarks.setdefault((cause.kind, cause.location, cause.module), _size(part, graph, cause))
    steps = (
        Remark(
            step.kind,
            f"{'the pass' if step.kind == 'pass' else 'building'} {step.name} took {duration(step.seconds)}",
            part.places.maybe(step.location),
            step.graph,
            step.seconds,
        )
        for step in part.recording.slow_steps
    )
    return [*remarks.values(), *sorted(steps, key=lambda remark: -remark.amount)]


def _size(part: Part, graph: Graph, cause: SizeCause) -> Remark:
    share = f"{cause.operators} of the {counted(graph.operators, 'operator')} in {graph.name}"
    remark = Remark(cause.kind, f"this line made {share}", part.places.maybe(cause.location), graph.name)
    remark.amount = cause.operators
    if cause.kind == "loop":
        remark.text = f"a loop was unrolled {cause.count} times, into {share}"
        remark.remedy = "move the loop's body into a function, compile that, and leave the loop uncompiled"
    elif cause.kind == "blocks":
        remark.text = (
            f"{cause.count} identical blocks{f' in {cause.module}' * bool(cause.module)} made {share}"
        )
        remark.remedy = (
            "call `block.compile()` on each in place of compiling the whole: they can share one graph"
        )
    return remark
