"""`dynascope minify`: cut each graph that crashed the compiler down to a reproducer in the dump."""

from __future__ import annotations

import argparse
import shlex
from importlib.util import find_spec

from dynascope.analysis.errors import crashed_graph
from dynascope.analysis.parts import Part, as_parts
from dynascope.analysis.places import place_line
from dynascope.builder.headers import comment
from dynascope.cli._amending import save, unwritable
from dynascope.cli._answers import trouble, warn
from dynascope.recording import DumpError, Writer, load_all
from dynascope.recording.model import CompilerError, Graph
from dynascope.text.terminal import clip, counted, heading, show
from dynascope.torch_internals.presence import needs_torch

_MOST_LINES = 12


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", help="a dump that you trust; of several ranks, the first that crashed"
    )
    parser.set_defaults(json=False)
    parser.epilog = (
        "This imports torch and runs the Python in the dump, so use it only on dumps that you trust. "
        "Exit status: 0; 1 if a crash did not come again; 2 for trouble."
    )


def run(args: argparse.Namespace) -> int:
    try:
        parts = as_parts(load_all(args.folder))
    except DumpError as error:
        return trouble(args, str(error))
    for part in parts:
        crashes = {g.name: (g, error) for error in part.recording.errors if (g := crashed_graph(part, error))}
        if crashes:
            break
    else:
        return trouble(args, f"the compiler did not crash on any graph of {args.folder}")
    if problem := needs_torch("minifying") if find_spec("torch") is None else unwritable(part):
        return trouble(args, problem)
    writer = Writer(part.dump.root, part.recording)
    try:
        outcomes = [_minify(args, part, writer, *crash) for crash in crashes.values()]
        save(writer, args.folder)
    except (OSError, DumpError) as error:
        return trouble(args, f"cannot write to the dump: {error}")
    return int(not all(outcomes))


def _minify(args: argparse.Namespace, part: Part, writer: Writer, graph: Graph, error: CompilerError) -> bool:
    from dynascope.minifier.search import minify

    try:
        found = minify(part.dump, graph, error)
    except Exception as failure:  # The dump's code may fail in any way on made-up inputs.
        warn(args, [f"{graph.name} has no reproducer: {failure}"])
        return False
    places = part.places.each(statement.location for statement in found.kept if statement.location)
    header = comment(f"Crashes torch.compile with {error.type}. It needs only torch.")
    header += "".join(comment(f"{place}: {place.source}") for place in places[:_MOST_LINES])
    file = writer.write(
        f"findings/{graph.name}.crash.py", header + found.script, "reproducer", graph=graph.name
    )
    error.reproducer = file.path
    show(
        [
            heading(
                f"{graph.name}: {error.type} needs {len(found.kept)} of {counted(found.total, 'operator')}"
            ),
            *(["  ", clip(statement.text, 160)] for statement in found.kept[:_MOST_LINES]),
            *(place_line("  from ", place) for place in places[:_MOST_LINES]),
            [f"Reproduce: python {shlex.quote(str(part.dump.root / file.path))}"],
        ]
    )
    return True
