"""`dynascope vscode`: a launch configuration that runs a program under `dynascope run --debug`."""

from __future__ import annotations

import argparse
import codecs
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

from dynascope.cli import _jsonc
from dynascope.cli import run as run_command
from dynascope.cli._program import Program
from dynascope.cli._program import parse as parse

LAUNCH_FILE = Path(".vscode", "launch.json")
MAX_BYTES = 16 * 2**20
# The mark itself decodes to U+FEFF, and so is written back.
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def configure(parser: argparse.ArgumentParser) -> None:
    run_command.configure(parser)
    parser.epilog = f"The configuration goes into {LAUNCH_FILE} and passes the options to `dynascope run`."


def run(args: argparse.Namespace) -> int:
    program: Program = args.program
    words = ["run", *([] if args.debug else ["--debug"]), *args.options, *program.words()]
    configuration = {
        "name": f"dynascope: {program.target}",
        "type": "debugpy",
        "request": "launch",
        "module": "dynascope",
        "args": words,
        "cwd": "${workspaceFolder}",
        "console": "integratedTerminal",
        "justMyCode": False,
        "subProcess": True,
    }
    try:
        name, added = _add_to_file(LAUNCH_FILE, configuration)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        print(f"dynascope: {LAUNCH_FILE} was left as it is: {reason}", file=sys.stderr)
        return 1
    print(f"Added {name!r} to {LAUNCH_FILE}." if added else f"{LAUNCH_FILE} already has {name!r}.")
    print("Choose it in VS Code's Run and Debug view and press F5.")
    for word in words:
        if "${" in word:
            print(f"dynascope: VS Code will take ${{...}} in {word!r} for a variable", file=sys.stderr)
    return 0


def _add_to_file(path: Path, configuration: dict[str, object]) -> tuple[str, bool]:
    """The name that `configuration` has in the file, and whether it had to be added."""
    path = Path(os.path.realpath(path))  # A link stays a link.
    exists = os.path.lexists(path)
    if exists and not path.is_file():
        raise ValueError("it is not a regular file")
    if exists and path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    content = path.read_bytes() if exists else b""
    encoding = _ENCODINGS.get(content[:2], "utf-8")
    errors = "surrogateescape" if encoding == "utf-8" else "strict"  # A comment in Latin-1 survives.
    before = content.decode(encoding, errors)
    name, after = _add(before, configuration)
    if after != before:
        _replace(path, after.encode(encoding, errors))
    return name, after != before


def _add(text: str, configuration: dict[str, object]) -> tuple[str, str]:
    root = _jsonc.parse(text)
    if root is None:
        newline = _jsonc.newline_of(text)
        if text.lstrip("\ufeff") and not text.endswith(("\n", "\r")):
            text += newline
        return _add(text + '{\n    "version": "0.2.0"\n}\n'.replace("\n", newline), configuration)
    if not isinstance(root.data, dict):
        raise ValueError("it should hold one object, {...}")
    # As in VS Code, the last of two equal keys counts.
    listed = next((item for item in reversed(root.items) if item.key == "configurations"), None)
    if listed is None:
        return str(configuration["name"]), _jsonc.append(text, root, [configuration], "configurations")
    if not isinstance(listed.data, list):
        raise ValueError('"configurations" should be a list, [...]')

    existing = [entry for entry in listed.data if isinstance(entry, dict)]
    for entry in existing:
        if "name" in entry and all(entry.get(k) == v for k, v in configuration.items() if k != "name"):
            return str(entry["name"]), text
    taken = {entry["name"] for entry in existing if isinstance(entry.get("name"), str)}
    names = (f"{configuration['name']}{f' ({n})' if n > 1 else ''}" for n in itertools.count(1))
    name = next(name for name in names if name not in taken)
    return name, _jsonc.append(text, listed, {**configuration, "name": name})


def _replace(path: Path, content: bytes) -> None:
    """Write `path` whole or not at all."""
    path.parent.mkdir(exist_ok=True)
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError("it is read-only")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
