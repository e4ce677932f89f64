"""What `why` and `diff` share: their output flags, JSON, and how they report trouble."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable

from dynascope.recording.codec import encode
from dynascope.text.terminal import clip, show

TROUBLE = 2
JSON_VERSION = 1


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="show everything, however long")
    parser.add_argument("--json", action="store_true", help="print the whole answer as JSON")


def print_json(answer: object, **more: object) -> None:
    data = {"version": JSON_VERSION, **encode(answer, defaults=True), **encode(more, defaults=True)}
    print(json.dumps(data, indent=2))


def warn(args: argparse.Namespace, messages: Iterable[str]) -> None:
    for message in messages:
        show([[f"dynascope {args.command}: {clip(message, 1000)}"]], sys.stderr)


def trouble(args: argparse.Namespace, message: str) -> int:
    if args.json:
        print_json({"error": message})
    warn(args, [message])
    return TROUBLE
