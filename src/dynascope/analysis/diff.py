"""What changed between two runs. Lines may have moved and files may have other names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from dynascope.analysis.breaks import BreakGroup, group_breaks
from dynascope.analysis.caches import compare_keys
from dynascope.analysis.diff_frames import compare_eager_frames, compare_transformed_code
from dynascope.analysis.diff_graphs import compare_generated, compare_graphs
from dynascope.analysis.diff_guards import compare_guards
from dynascope.analysis.diff_logs import on_common_ground
from dynascope.analysis.diff_time import slower
from dynascope.analysis.difference import STAGES, Difference, only_in, pair_up
from dynascope.analysis.graphs import without_device_index
from dynascope.analysis.parts import Part
from dynascope.analysis.places import Place, path_parts
from dynascope.analysis.recompiles import RecompileGroup, group_recompiles
from dynascope.analysis.resources import compare_memory
from dynascope.recording.model import Compilation, CompilerError, Function, Graph
from dynascope.text.terminal import counted


def compare(a: Part, b: Part, *, guards: bool = True) -> list[Difference]:
    """The differences between two processes' recordings, earliest stage first.

    Without `guards`, all that may depend on a rank's number is left out: constants outside the graphs too.
    """
    a, b = on_common_ground(a, b)
    found = [*_errors(a, b), *_breaks(a, b), *_recompiles(a, b)]
    for old, new in pair_up(
        _families(a),
        _families(b),
        lambda f: (f.label, f.name, f.file, f.source),
        lambda f: (f.name, f.file, f.source),
        lambda f: (f.name, f.source),
        lambda f: (f.name, f.file, f.operators),
        lambda f: (f.name, f.operators),
        lambda f: (f.name, f.file),
        lambda f: f.name,
        lambda f: f.operators or id(f),  # Renamed.
    ):
        found += _compare_families(old, new, guards)
    if guards and all(each.stage == "unseen" for each in found):  # Or it would mostly repeat them.
        found += compare_eager_frames(a, b)
    if guards:
        found += slower(a, b)
    return merge(found)


def merge(differences: Iterable[Difference]) -> list[Difference]:
    """Each distinct difference once, with how often and on which ranks it was found."""
    merged: dict[object, Difference] = {}
    for each in differences:
        key = (each.stage, each.function, each.message, each.a, each.b, str(each.place_a), str(each.place_b))
        if key not in merged:
            merged[key] = replace(each, ranks=list(each.ranks))
        elif each.ranks:
            merged[key].ranks += each.ranks
        else:
            merged[key].count += each.count
    return sorted(merged.values(), key=lambda each: STAGES.index(each.stage))


def _errors(a: Part, b: Part) -> Iterator[Difference]:
    def place(part: Part, error: CompilerError | None) -> Place | None:
        return part.places.maybe(error.location) if error else None

    for old, new in pair_up(a.recording.errors, b.recording.errors, lambda e: (e.type, e.suppressed)):
        first, second = place(a, old), place(b, new)
        if new and first and second and first.source and second.source not in ("", first.source):
            yield Difference("errors", "", f"{new.type} at another line", place_a=first, place_b=second)
        elif not (old and new) and (error := old or new):
            message = f"{error.type} {only_in(old)}: {error.message}"
            yield Difference("errors", "", message, place_a=first, place_b=second)


def _breaks(a: Part, b: Part) -> Iterator[Difference]:
    def function(group: BreakGroup) -> str:
        return group.place.function if group.place else ""

    def source(group: BreakGroup) -> str:
        return group.place.source if group.place else ""

    for old, new in pair_up(
        group_breaks([a]),
        group_breaks([b]),
        lambda g: (function(g), g.cause, source(g)),
        lambda g: (g.cause, source(g) or id(g)),
        lambda g: (function(g), g.cause),
        lambda g: (function(g), g.kind, source(g) or id(g)),  # Another torch words it differently.
    ):
        places = (old.place if old else None, new.place if new else None)
        if old and new:
            if old.effect != new.effect:
                message = f"the graph break ({new.cause}) has another effect"
                yield Difference("breaks", function(new), message, old.effect, new.effect, *places)
        elif group := old or new:
            message = f"{'graph break removed' if old else 'new graph break'}: {group.cause}"
            yield Difference("breaks", function(group), message, "", "", *places)


def _recompiles(a: Part, b: Part) -> Iterator[Difference]:
    def function(group: RecompileGroup) -> str:
        return group.functions[0].partition(" ")[0]

    def outcome(group: RecompileGroup) -> str:
        limit = ", hitting the limit" if group.hit_limit else ""
        return f"{counted(group.count, 'recompile')}{limit}: {without_device_index(group.cause)}"

    def essence(group: RecompileGroup) -> object:
        return group.count, group.hit_limit, [without_device_index(value) for value in group.values]

    def in_order(part: Part) -> list[RecompileGroup]:
        return sorted(group_recompiles([part]), key=lambda group: group.compilations)  # Not by time spent.

    for old, new in pair_up(
        in_order(a),
        in_order(b),
        lambda g: (function(g), g.kind, g.subject, outcome(g)),
        lambda g: (function(g), g.kind, g.subject),
        lambda g: (function(g).rpartition(".")[2], g.kind, g.subject),  # An older dump has no classes.
        lambda g: (g.kind, g.subject),
        lambda g: (function(g), g.kind, g.old, g.new),
    ):
        places = (old.place if old else None, new.place if new else None)
        if old and new:
            if essence(old) != essence(new):
                message = "recompiled differently"
                yield Difference("recompiles", function(new), message, outcome(old), outcome(new), *places)
        elif group := old or new:
            message = f"{'recompile removed' if old else 'new recompile'}: {group.cause}"
            yield Difference("recompiles", function(group), message, "", "", *places)


@dataclass
class _Family:
    """A function of the user's with the resume functions that its graph breaks made."""

    part: Part
    function: Function
    members: dict[str, list[Compilation]] = field(default_factory=dict)  # Cache entries, by function.
    name: str = ""
    file: tuple[str, ...] = ()
    source: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.part.name(self.function.id)

    @property
    def place(self) -> Place | None:
        return self.part.places.maybe(self.function.location)

    def graphs(self, entries: Iterable[Compilation]) -> list[Graph]:
        return [
            self.part.graphs[name] for entry in entries for name in entry.graphs if name in self.part.graphs
        ]

    def first_entries(self) -> list[Compilation]:
        return [entries[0] for entries in self.members.values()]


def _families(part: Part) -> list[_Family]:
    families: dict[str, _Family] = {}
    for compilation in part.recording.compilations:
        if compilation.transformed or compilation.graphs:
            origin = part.origin(compilation.function)
            family = families.setdefault(origin.id, _Family(part, origin, name=origin.name))
            family.members.setdefault(compilation.function, []).append(compilation)
    for family in families.values():
        if at := family.function.location:
            family.file = path_parts(at.file)[-1:]
            lines = part.dump.source_lines(at.file)[at.line - 1 : family.function.last_line]
            family.source = tuple(filter(None, map(str.strip, lines)))
        stages = (graph.stage("captured") for graph in family.graphs(family.first_entries()))
        family.operators = tuple(n.target for s in stages if s for n in s.nodes if n.op.startswith("call"))
    return list(families.values())


def _compare_families(old: _Family | None, new: _Family | None, guards: bool) -> Iterator[Difference]:
    if not (old and new):
        if family := old or new:
            places = (old.place if old else None, new.place if new else None)
            yield Difference("functions", family.label, f"compiled {only_in(old)}", "", "", *places)
        return
    if len(old.members) != len(new.members):
        # It was cut at other places, so only the operators from start to end can be compared.
        a, b = (family.graphs(family.first_entries()) for family in (old, new))
        sizes = (counted(len(family.members), "frame") for family in (old, new))
        yield Difference("functions", new.label, "compiled as {} in A and {} in B".format(*sizes))
        yield from compare_graphs(new.label, old.part, a, new.part, b, whole=False)
        return
    recompiled = len(old.part.recording.recompiles) != len(new.part.recording.recompiles)
    for before, after in zip(old.members.values(), new.members.values(), strict=True):
        if len(before) != len(after) and not recompiled:
            yield Difference("functions", new.label, f"{len(before)} cache entries in A, {len(after)} in B")
        for x, y in zip(before, after, strict=False):
            yield from _compare_entries(old, x, new, y, guards)


def _compare_entries(
    old: _Family, x: Compilation, new: _Family, y: Compilation, guards: bool
) -> Iterator[Difference]:
    if guards:
        yield from compare_guards(new.label, old.part, x, new.part, y)
    a, b = old.graphs([x]), new.graphs([y])
    is_paired = len(a) == len(b)
    found: list[Difference] = []
    for first, second in [([p], [q]) for p, q in zip(a, b, strict=True)] if is_paired else [(a, b)]:
        found += compare_graphs(new.label, old.part, first, new.part, second, whole=is_paired)
    if not (found or is_paired):
        found.append(Difference("functions", new.label, f"{counted(len(a), 'graph')} in A, {len(b)} in B"))
    yield from found
    if guards:
        yield from compare_keys(new.label, old.part, x, new.part, y)
        for p, q in zip(a, b, strict=True) if is_paired else ():
            yield from compare_memory(new.label, old.part, p, new.part, q)
    if guards and not found:  # Or these would only repeat it.
        yield from compare_transformed_code(new.label, old.part, x, new.part, y, old.source == new.source)
        for p, q in zip(a, b, strict=True):
            yield from compare_generated(new.label, old.part, p, new.part, q)
