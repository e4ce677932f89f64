"""The answers about one line or one kernel, as text."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from dynascope.analysis.graphs import tally
from dynascope.analysis.lines import GraphAnswer, KernelAnswer, LineAnswer, NodeAnswer
from dynascope.analysis.passes import PassAnswer
from dynascope.analysis.places import Place, place_line, place_piece
from dynascope.text.terminal import BLANK, Line, clip, counted, heading, listed


def line_report(answer: LineAnswer, *, everything: bool = False) -> list[Line]:
    most = sys.maxsize if everything else 8
    lines = [place_line("", answer.place)]
    facts: list[Line] = [["  ", (clip(message, 300), "red")] for message in answer.findings[:most]]
    facts += _more(answer.findings, most, "  ", "finding")
    for found in answer.breaks:
        facts.append(
            ["  graph break at ", place_piece(found.place), ": ", (clip(found.cause, 200), "yellow")]
        )
    for group in answer.recompiles:
        facts.append([f"  {counted(group.count, 'recompile')}: ", (clip(group.cause, 200), "yellow")])
    facts += [[f"  ran eagerly in {clip(reason, 200)}"] for reason in answer.skipped]
    facts += [[f"  {clip(text, 200)}"] for text in answer.time]
    if everything:
        facts += [["  guard: ", guard] for guard in answer.guards]
    elif answer.guards:
        facts.append([f"  made {counted(len(answer.guards), 'guard')} (--all lists them)"])
    lines += facts
    for graph in answer.graphs[:most]:
        lines += [BLANK, *_graph(graph, answer.place, most)]
    lines += _more(answer.graphs, most, "", "graph")
    if not answer.graphs:
        lines.append(["  No graph has a node from this line."])
    if answer.nearest:
        lines += [
            ["  The nearest lines that did become nodes:"],
            *(place_line("    ", p) for p in answer.nearest),
        ]
    return lines


def kernel_report(kernels: Sequence[KernelAnswer], *, everything: bool = False) -> list[Line]:
    most = sys.maxsize if everything else 20
    lines: list[Line] = []
    for kernel in kernels[: most // 5]:
        facts = ", ".join(
            filter(None, (kernel.language, kernel.direction, f"in {kernel.graph}", kernel.file))
        )
        lines += [BLANK, [(kernel.name, "bold"), f"  ({facts})"]]
        lines += [place_line("  ", place) for place in kernel.places[:most]]
        lines += _more(kernel.places, most, "  ", "line")
        lines += _nodes(kernel.nodes, None, most) or [["  operators: ", tally(kernel.operators, most)]]
        lines += _unfused("  ", kernel, most)
    return [*lines[1:], *_more(kernels, most // 5, "", "call")]


def _graph(graph: GraphAnswer, asked: Place, most: int) -> list[Line]:
    lines = [heading(f"{graph.graph} of {graph.function}" if graph.function else graph.graph)]
    lines += _nodes(graph.nodes, asked, 2 * most)
    # The user's own passes are what they are most likely to be asking about.
    shown = sorted(graph.passes, key=lambda found: found.place is None)[:most]
    lines += [line for found in graph.passes if found in shown for line in _pass(found, most // 4)]
    lines += [[f"  {clip(text, 200)}"] for text in graph.memory]
    lines += _more(graph.passes, most, "  ", "rewrite")
    for direction in dict.fromkeys(kernel.direction for kernel in graph.kernels):
        kernels = [kernel for kernel in graph.kernels if kernel.direction == direction]
        for kernel in kernels[: most // 2]:
            operators = tally([node.operator for node in kernel.nodes] or kernel.operators, most)
            lines.append([f"  {direction} kernel ", (kernel.name, "green"), f" computes {operators}"])
            lines += [place_line("      fused with ", place) for place in kernel.fused[: most // 2]]
            lines += _more(kernel.fused, most // 2, "      ", "line")
            known = {str(place) for place in (asked, *kernel.fused, *(node.place for node in kernel.nodes))}
            if beside := [str(place) for place in kernel.places if str(place) not in known]:
                lines.append(
                    [(f"      in the same kernel but not fused: {listed(beside, most // 2)}", "dim")]
                )
            lines += _unfused("      ", kernel, most // 2)
        lines += _more(kernels, most // 2, "  ", f"{direction} kernel")
    if not graph.kernels:
        lines.append([("  " + _why_no_kernel(graph), "dim")])
    return lines


def _unfused(indent: str, kernel: KernelAnswer, most: int) -> list[Line]:
    lines: list[Line] = []
    for each in kernel.unfused[:most]:
        where: Line = [" (", place_piece(each.place), ")"] if each.place else []
        lines.append(
            [f"{indent}not fused with {clip(each.neighbour, 60)}", *where, f": {clip(each.reason, 200)}"]
        )
    return [*lines, *_more(kernel.unfused, most, indent, "neighbour")]


def _pass(found: PassAnswer, most: int) -> list[Line]:
    defined: Line = [", defined at ", place_piece(found.place)] if found.place else []
    patterns = f"; in this graph it matched {listed(found.patterns, most)}" if found.patterns else ""
    lines: list[Line] = [["  rewritten by ", (found.title, "yellow"), *defined, patterns]]
    for sign, style, texts in (("-", "red", found.old), ("+", "green", found.new)):
        lines += [[(f"      {sign} {clip(text, 140)}", style)] for text in texts[:most]]
        lines += _more(texts, most, "        ", "node")
    return lines


def _why_no_kernel(graph: GraphAnswer) -> str:
    if graph.unseen:
        return f"no kernel is known: {clip(graph.unseen[0], 200)}"
    if "inductor" in graph.backend:
        return "in no kernel: it only makes views or sizes, or its result is never used"
    return f"no kernels: the {graph.backend} backend makes none" if graph.backend else "no kernel is known"


def _nodes(nodes: Sequence[NodeAnswer], asked: Place | None, most: int) -> list[Line]:
    rows = [(clip(f"{node.name} = {node.operator}", 60), node) for node in nodes[:most]]
    width = max((len(text) for text, _ in rows), default=0)
    lines: list[Line] = []
    for text, node in rows:
        elsewhere: Line = (
            ["  ", place_piece(node.place)] if node.place and str(node.place) != str(asked) else []
        )
        lines.append([f"  {text:<{width}}  {clip(node.values, 100)}", *elsewhere])
    return [*lines, *_more(nodes, most, "  ", "node")]


def _more(items: Sequence[object], shown: int, indent: str, noun: str) -> list[Line]:
    if len(items) <= shown:
        return []
    return [[(f"{indent}... and {counted(len(items) - shown, 'more ' + noun)} (--all lists them)", "dim")]]
