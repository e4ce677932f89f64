"""Lays graphs out with the Graphviz inside pygraphviz's wheel.

Graphviz runs in a child process. It loads dozens of native libraries, writes warnings straight to the
terminal and cannot be interrupted, and none of that belongs in the user's job.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec

_WORKER = """
import json, sys
sys.path[:], graphs = json.load(sys.stdin)
import pygraphviz
for dot in graphs:
    print(json.dumps(pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot").decode()), flush=True)
"""


class LayoutError(Exception):
    """Graphviz is missing, failed or took too long. The message says which."""


def render(graphs: Sequence[str], timeout: float = 60) -> list[str]:
    """An SVG document for each graph in the DOT language. One call costs one process, so batch them."""
    if not graphs:
        return []
    if find_spec("pygraphviz") is None:
        raise LayoutError(
            "pictures need Graphviz: pip install 'pygraphviz>=2' (where that has no wheel, first install "
            "Graphviz and its headers with the system's package manager)"
        )
    request = json.dumps([[str(entry) for entry in sys.path], list(graphs)]).encode()
    try:
        # -I -S: the user's PYTHON* variables and sitecustomize may be slow or start a debugger.
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _WORKER], input=request, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise LayoutError(f"Graphviz needed more than {timeout:g} seconds") from None
    except OSError as error:
        raise LayoutError(f"Graphviz could not be started: {error}") from None
    pictures = [json.loads(line) for line in done.stdout.splitlines()]
    if len(pictures) != len(graphs):
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise LayoutError(f"Graphviz failed: {complaint or f'exit status {done.returncode}'}")
    return pictures


def escape(text: str) -> str:
    """`text` for an HTML-like label, `label=<...>`, in which it shows as it is."""
    shown = "".join(c if c.isprintable() else "\ufffd" for c in text)
    # Graphviz expands \N and its kin even in HTML-like labels, and rejects "]" in some positions.
    return "".join(f"&#{ord(c)};" if c in '&<>"[]' else c for c in shown.replace("\\", "\\\\"))
