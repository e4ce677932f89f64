"""Reads torch's record of a look-up in one of its caches, and says how two keys differ."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from dynascope.recording.model import CacheLookup
from dynascope.text.terminal import contrast

RECORDS = frozenset(
    f"{cache}_cache_{end}"
    for cache in ("fx_graph", "aotautograd")
    for end in ("hit", "miss", "bypass", "hash")
)
_COMPONENT = re.compile(r"\[(\w+)\] (.+?): (.*)", re.DOTALL)
_SETTING = re.compile(r"\w*config\[(.+)\]")
_INPUT = re.compile(r"example_inputs\[(\d+)\]")
_METADATA = re.compile(r"(\w+)=((?:\([^()]*\)|[^,()])*)")
_WIDTH = 100


def read_lookup(name: str, payload: str, compilation: str) -> CacheLookup:
    """Older releases name every such record `_hash`, and say inside how it went."""

    def fact(field: str) -> str:
        """Nearly all of the payload is the key's components, which need not be parsed for this."""
        start = payload.find(f'"{field}": "')
        return str(json.JSONDecoder().raw_decode(payload, start + len(field) + 4)[0]) if start >= 0 else ""

    cache, _, outcome = name.partition("_cache_")
    lookup = CacheLookup(
        cache, fact("cache_state") or outcome, compilation, fact("key"), fact("cache_bypass_reason")
    )
    if fact("cache_status_detailed") == "guard_miss":
        lookup.reason = (
            f"the key is there, but its entry is for other sizes: {fact('cache_status_guard_expr')}"
        )
    return lookup


def components(payload: str) -> list[str]:
    """Empty if the text has none."""
    try:
        listed = json.loads(payload)["components"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []


class KeyChange(NamedTuple):
    text: str
    node: str = ""  # In the new graph.


def key_changes(old: Sequence[str], new: Sequence[str]) -> list[KeyChange]:
    before, after = ({m[2]: (m[1], m[3]) for m in map(_COMPONENT.match, key) if m} for key in (old, new))
    absent = ("", "absent")
    return [
        change
        for label in {**after, **before}
        if before.get(label, absent)[0] != after.get(label, absent)[0]
        for change in _change(label, before.get(label, absent)[1], after.get(label, absent)[1])
    ]


def _change(label: str, old: str, new: str) -> Iterator[KeyChange]:
    if label == "gm":
        yield _in_graph(old, new)
        return
    if setting := _SETTING.fullmatch(label):
        label = f"the setting {setting[1]}"
    elif given := _INPUT.fullmatch(label):
        fields = [dict(_METADATA.findall(text.partition("(")[2])) for text in (old, new)]
        name = next((name for name in fields[1] if fields[0].get(name, "") not in ("", fields[1][name])), "")
        label = f"the {name} of input {given[1]}" if name else f"input {given[1]}"
        old, new = (fields[0][name], fields[1][name]) if name else (old, new)
    if old == new:
        yield KeyChange(f"{label} changed, though it prints the same")
    else:
        yield KeyChange("{} changed: {} -> {}".format(label, *contrast([old, new], _WIDTH)))


def _in_graph(old: str, new: str) -> KeyChange:
    statements = ([line.partition(";")[0].strip() for line in text.splitlines()] for text in (old, new))
    for a, b in zip_longest(*statements, fillvalue="nothing"):
        if a != b:
            name, is_assigned, call = b.partition(" = ")
            shown = contrast([a.partition(" = ")[2] or a, call or b], _WIDTH)
            is_constant = re.sub(r"[-+.\de]+", "", a) == re.sub(r"[-+.\de]+", "", b) and is_assigned
            what = "a constant in the graph" if is_constant and _names(a) == _names(b) else "the graph"
            return KeyChange("{} changed: {} -> {}".format(what, *shown).replace("torch.ops.", ""), name)
    return KeyChange("the graph's code is the same, but a tensor or an attribute that it holds changed")


def _names(statement: str) -> list[str]:
    return re.findall(r"(?<![\w.])[A-Za-z_]\w*", statement)
