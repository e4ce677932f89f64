"""Differences in the guards of two cache entries, and in the global settings that they were made under."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dynascope.analysis.difference import Difference, pair_up
from dynascope.analysis.graphs import without_device_index
from dynascope.analysis.parts import Part
from dynascope.recording.model import Compilation, Guard
from dynascope.text.literals import blanked
from dynascope.text.names import without_serial_number

_IDENTITY = re.compile(r"___check_(obj|type)_id\(|___dict_version\(")
_CLASS = re.compile(r", type=<(?:class|enum) '(?:.*\.)?(\w+)'>")  # Its module is a file's name.
_UNMARKED = re.compile(r"hasattr\(.*, '_dynamo_\w+'\) == False")
_SET = re.compile(r"\{[^{}:]*\}")
_SETTING = re.compile(r'("\w+"):(\[[^\[\]]*\]|\w+)')
_GLOBAL = re.compile(r"(?<=\bG\[')\w+")


def compare_guards(
    function: str, a: Part, old: Compilation, b: Part, new: Compilation
) -> Iterator[Difference]:
    # Older releases do not print the class in a guard on an identity.
    with_classes = a.recording.torch_version == b.recording.torch_version
    settings = changed_settings(old.settings, new.settings)
    comparable = (_comparable(entry.guards, with_classes) for entry in (old, new))
    for x, y in pair_up(next(comparable), next(comparable), lambda g: g.code, lambda g: (g.kind, g.subject)):
        before, after = x.code if x else "", y.code if y else ""
        if (
            x and y and x.kind == "GLOBAL_STATE"
        ):  # Newer releases print the settings, some that we do not keep.
            printed = changed_settings(dict(_SETTING.findall(before)), dict(_SETTING.findall(after)), ":")
            settings = printed or settings
        elif before != after:
            message = "guard changed" if x and y else "guard removed" if x else "new guard"
            places = (a.places.maybe(x.location) if x else None, b.places.maybe(y.location) if y else None)
            yield Difference("guards", function, message, before, after, *places)
    if settings:
        yield Difference("guards", "", "compiled under other global settings", *settings)


def changed_settings(
    old: Mapping[str, str], new: Mapping[str, str], separator: str = " = "
) -> tuple[str, str] | None:
    """What each side has, of the settings that both know and that differ."""
    names = [n for n in old if n in new and without_device_index(old[n]) != without_device_index(new[n])]
    before, after = (", ".join(f"{name}{separator}{side[name]}" for name in names) for side in (old, new))
    return (before, after) if names else None


def _comparable(guards: Sequence[Guard], with_classes: bool) -> list[Guard]:
    """Guards without serial numbers, and without those that are no news.

    A guard on a global's identity only says which function was called, as the operators do better.
    """
    kept = {}
    for guard in guards:
        code = guard.code
        if _IDENTITY.match(code):
            bare = blanked(code).partition(", type=<")[0]
            named = _CLASS.match(code, len(bare)) if with_classes else None
            code = code[: len(bare)] + (f", type={named[1]}" if named else "") if "L[" in bare else ""
        if code and not _UNMARKED.fullmatch(code):
            code = _GLOBAL.sub(lambda name: without_serial_number(name[0]), code)
            code = _with_sorted_sets(without_device_index(code))
            kept[code] = replace(guard, code=code)
    return list(kept.values())


def _with_sorted_sets(code: str) -> str:
    """A set's order differs from process to process."""
    for found in _SET.finditer(blanked(code)) if "{" in code else ():
        start, end = found.start() + 1, found.end() - 1
        items, at = [], start
        for end_of_item in [*_top_level_commas(found[0], found.start()), end]:
            items.append(code[at:end_of_item])
            at = end_of_item + len(", ")
        code = code[:start] + ", ".join(sorted(items)) + code[end:]
    return code


def _top_level_commas(text: str, offset: int) -> Iterator[int]:
    depth = 0
    for position, character in enumerate(text, offset):
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            yield position
