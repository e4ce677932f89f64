"""The text of a manifest, and of the files in `details/` that hold its long lists."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from json.encoder import encode_basestring_ascii as _quote
from typing import Any

from dynascope.recording.codec import encode
from dynascope.recording.model import Compilation, Graph, Location, Node, Recording, Stage

SIGNATURE = '{"format": "dynascope"'
FIELDS = tuple(field.name for field in fields(Recording))
_ALWAYS = ("format_version", "complete")
_dumps = json.JSONEncoder(check_circular=False).encode


class Details:
    """Names each list's file after what it holds, so that every writer of a dump gives it the same name."""

    def __init__(self, write: Callable[[str, str], str]) -> None:
        self._write = write
        self._saved: dict[str, tuple[list[Any], int, str]] = {}

    def record_text(self, record: object, in_use: set[str] | None = None) -> str:
        """One record. A list is written again only if it was replaced or changed length."""

        def store(holder: object, field: str, items: list[Any]) -> str:
            name = f"details/{_owner(record, holder)}.{field}.json"
            saved, length, path = self._saved.get(name, (None, 0, ""))
            if saved is not items or length != len(items):
                path = self._write(name, _list_text(items))
                self._saved[name] = items, len(items), path
            if in_use is not None:
                in_use.add(path)
            return path

        return _dumps(encode(record, store))

    def forget(self) -> None:
        self._saved.clear()


def manifest_text(recording: Recording, details: Details) -> tuple[str, set[str]]:
    """Also gives the paths of the details that it names."""
    in_use: set[str] = set()
    values: dict[str, str | list[str]] = {}
    for name in FIELDS:  # `files` comes last, since the others add to it.
        value = getattr(recording, name)
        is_list = isinstance(value, list)
        values[name] = [details.record_text(item, in_use) for item in value] if is_list else value_text(value)
    return joined(values), in_use


def value_text(value: object) -> str:
    return _dumps(encode(value))


def joined(values: Mapping[str, str | list[str]]) -> str:
    """A manifest, from each field's JSON or that of each of its items."""
    entries = (
        f'"{name}": {_lines(value) if isinstance(value, list) else value}'
        for name, value in values.items()
        if name in _ALWAYS or value not in ([], "{}", '""', "null", "false")
    )
    return ",\n".join([SIGNATURE, *entries]) + "\n}\n"


def _owner(record: object, holder: object) -> str:
    if isinstance(record, Compilation):
        name = f"compilation.{record.id}"
    elif isinstance(holder, Stage) and holder.file:
        name = holder.file.removesuffix(".py")
    else:
        assert isinstance(record, Graph), record
        position = next((f".{n}" for n, stage in enumerate(record.stages) if stage is holder), "")
        name = record.name + position
    return re.sub(r"[^\w.]", lambda found: {"/": "_", "#": "-"}.get(found[0], f"%{ord(found[0]):x}"), name)


def _list_text(items: list[Any]) -> str:
    locations: dict[Location, int] = {}
    is_graph = bool(items) and type(items[0]) is Node
    text = _lines(_node_texts(items, locations)) if is_graph else _records(encode(items, locations=locations))
    return f'{{"locations": {_records(encode(list(locations)))},\n"items": {text}}}\n'


def _records(items: list[Any]) -> str:
    """As `_lines`, in one call of the encoder. Inside a JSON string, each quotation mark has a backslash."""
    if not items or not items[0]:
        return _dumps(items)
    opening = f'{{"{next(iter(items[0]))}": '
    return "[\n  " + _dumps(items)[1:-1].replace(f", {opening}", f",\n  {opening}") + "\n]"


def _node_texts(nodes: list[Node], locations: dict[Location, int]) -> Iterator[str]:
    """What `encode` and `json.dumps` make of each node, many times faster: nodes are most of a large dump."""
    shared: dict[int, str] = {}  # Nodes may share these lists.

    def listed(name: str, items: list[Any]) -> str:
        if (key := id(items)) not in shared:
            shared[key] = f', "{name}": {_dumps(encode(items, locations=locations))}'
        return shared[key]

    for node in nodes:
        yield "".join(
            (
                f'{{"name": {_quote(node.name)}',
                node.op and f', "op": {_quote(node.op)}',
                node.target and f', "target": {_quote(node.target)}',
                f', "inputs": [{", ".join(map(_quote, node.inputs))}]' if node.inputs else "",
                listed("values", node.values) if node.values else "",
                listed("stack", node.stack) if node.stack else "",
                node.module and f', "module": {_quote(node.module)}',
                f', "line": {node.line}' if node.line else "",
                node.arguments and f', "arguments": {_quote(node.arguments)}',
                f', "origins": [{", ".join(map(_quote, node.origins))}]' if node.origins else "",
                node.digest and f', "digest": {_quote(node.digest)}',
                "}",
            )
        )


def _lines(items: Iterable[str]) -> str:
    """A list's items on lines of their own, which keeps it quick to write and fit to grep."""
    text = ",\n  ".join(items)
    return f"[\n  {text}\n]" if text else "[]"
