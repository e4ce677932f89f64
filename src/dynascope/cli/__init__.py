"""The `dynascope` command. Each subcommand is a module here with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from dynascope import __version__

TYPE_CHECKING = False  # Every worker of a captured job imports this module.
if TYPE_CHECKING:
    from collections.abc import Sequence

COMMANDS = {
    "run": "capture what torch.compile does in an unmodified program",
    "vscode": "add a configuration that debugs a program's compiled code to VS Code",
    "decompile": "turn .pyc files of Python 3.10 to 3.15 back into source",
    "why": "say why a dump's program broke its graphs, recompiled or failed, or what became of a line",
    "try": "run a program again with each fix that is only a setting, and say which help",
    "import": "turn TORCH_TRACE logs into a dump, with its page",
    "bench": "time a dump's graphs, eager against compiled; needs torch, and runs code from the dump",
    "minify": "cut a graph that crashed the compiler down to a reproducer; runs code from the dump",
    "diff": "say what changed between two dumps",
    "report": "build a dump's index.html again, with all its ranks",
}
_MODULES = {"import": "import_logs", "try": "try_settings"}  # Where a command's name is a keyword.


def main(argv: Sequence[str] | None = None) -> int:
    import argparse

    if startup := sys.modules.get(f"{__name__}._startup"):
        startup.stop()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="dynascope", description="The debugger for torch.compile.")
    parser.add_argument("--version", action="version", version=f"dynascope {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # Only the chosen command pays for its imports.
            module = import_module(f"{__name__}.{_MODULES.get(name, name)}")
            module.configure(subparser)
            if hasattr(module, "parse"):  # Some of the words are another program's.
                args = module.parse(subparser, words[1:])
                break
    else:
        args = parser.parse_args(words)
    try:
        return int(module.run(args))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
