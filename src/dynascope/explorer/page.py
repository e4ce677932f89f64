"""Assembles the explorer's one self-contained file from page.html, css/, js/ and a run's data."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template

from dynascope.explorer.payload import payload
from dynascope.recording import Dump

ASSETS = Path(__file__).parent
_STYLES = ("theme", "shell", "views", "panes", "picture", "passes", "profile")


def render_page(dumps: Sequence[Dump], title: str) -> str:
    """The page for `dumps`, which were loaded with their details."""
    data = json.dumps(payload(dumps, title), separators=(",", ":")).encode()
    # As base64, nothing in the user's text can be taken for markup. A low level keeps capture cheap.
    packed = base64.b64encode(
        gzip.compress(data, compresslevel=3 if len(data) < 2**25 else 1, mtime=0)
    ).decode()
    return Template(asset("page.html")).substitute(
        style="".join(asset(f"css/{name}.css") for name in _STYLES),
        modules=import_map(ASSETS / "js"),
        # Only scripts with the nonce run, and their imports. The data cannot hold its own hash.
        nonce=hashlib.sha256(packed.encode()).hexdigest(),
        recording=packed,
    )


def asset(name: str) -> str:
    return (ASSETS / name).read_text("utf-8")


def import_map(folder: Path) -> str:
    """Each file as a module of its own, at a `data:` address: a page on disk may not load the file itself."""
    imports = {}
    for path in sorted(folder.glob("*.js")):
        # Nothing is relative to a `data:` address, so a module asks the map for its neighbours.
        source = path.read_text("utf-8").replace(' from "./', ' from "dynascope/')
        encoded = base64.b64encode(f"{source}\n//# sourceURL={path.name}".encode()).decode()
        imports[f"dynascope/{path.name}"] = f"data:text/javascript;base64,{encoded}"
    return json.dumps({"imports": imports})
