"""Argument types that several commands share."""

from __future__ import annotations

import argparse


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def spans(text: str) -> tuple[range, ...]:
    found = []
    for item in text.split(","):
        ends = [end.strip() for end in item.split("-")]
        if len(ends) > 2 or not all(end.isdecimal() for end in ends) or int(ends[0]) > int(ends[-1]):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers such as 0 or 0,4-7")
        found.append(range(int(ends[0]), int(ends[-1]) + 1))
    return tuple(found)
