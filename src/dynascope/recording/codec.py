"""Turns the model into JSON values and back, led by the dataclasses' own annotations."""

from __future__ import annotations

import dataclasses
import math
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from dynascope.recording.model import DumpPath, Instruction, Location

T = TypeVar("T")
StoreBulk = Callable[[Any, str, list[Any]], Any]
FetchBulk = Callable[[str], Any]
_PLAIN_HINTS = (str, int, bool, DumpPath, list[str], list[int])


class _Field(NamedTuple):
    name: str
    hint: Any
    default: Any
    bulk: bool
    detail: bool


class _MismatchError(Exception):
    pass


@cache
def _fields(cls: Any) -> tuple[_Field, ...]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return tuple(
        _Field(
            f.name,
            hints[f.name],
            f.default if f.default_factory is dataclasses.MISSING else f.default_factory(),
            "bulk" in f.metadata,
            bool({"bulk", "detail"} & f.metadata.keys()),
        )
        for f in dataclasses.fields(cls)
    )


def encode(
    value: Any,
    store_bulk: StoreBulk | None = None,
    *,
    defaults: bool = False,
    locations: dict[Location, int] | None = None,
) -> Any:
    """`value` as JSON data. Fields at their default are left out, unless `defaults` is set.

    `store_bulk(record, field, items)` puts a bulk list elsewhere and returns the path that stands for it.
    Given `locations`, each location is entered there and becomes its number.
    """

    return _Encoder(store_bulk, defaults, locations).convert(value)


@cache
def _plan(cls: Any) -> tuple[tuple[str, Any, bool, bool], ...]:
    """Each field's name and default, whether it is JSON data as it stands, and whether it is a bulk list."""
    return tuple((f.name, f.default, f.hint in _PLAIN_HINTS and not f.bulk, f.bulk) for f in _fields(cls))


class _Encoder:
    """A large dump has a million values, so the common ones cost no call."""

    def __init__(
        self, store_bulk: StoreBulk | None, defaults: bool, locations: dict[Location, int] | None
    ) -> None:
        self._store_bulk, self._defaults, self._locations = store_bulk, defaults, locations

    def convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is Location and self._locations is not None:
            return self._locations.setdefault(value, len(self._locations))
        if kind is Instruction and (value.line or self._defaults):  # Most of a small frame's values.
            return {"offset": value.offset, "text": value.text, "line": value.line}
        if hasattr(kind, "__dataclass_fields__"):
            data, defaults = {}, self._defaults
            for name, default, is_plain, is_bulk in _plan(value.__class__):
                item = getattr(value, name)
                if not defaults and item == default:
                    continue
                if is_plain or item is None:
                    data[name] = item
                elif is_bulk and self._store_bulk:
                    data[name] = self._store_bulk(value, name, item)
                else:
                    data[name] = self.convert(item)
            return data
        if isinstance(value, (list, tuple)):
            return [item if type(item) is str else self.convert(item) for item in value]
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)  # JSON has no NaN.
        if isinstance(value, dict):
            return {key: item if type(item) is str else self.convert(item) for key, item in value.items()}
        return value


def is_inside(path: str) -> bool:
    """Whether `path`, read as a dump's path on any system, stays within the dump."""
    return not any(c in path for c in "\\:\0") and not {"", ".", ".."} & set(path.split("/"))


class Decoder:
    """Builds the model from untrusted JSON data. What does not fit is dropped and listed in `problems`."""

    def __init__(self, fetch_bulk: FetchBulk, *, details: bool = True) -> None:
        self._details = details
        self.problems: list[str] = []
        self._fetch_bulk = fetch_bulk
        self._locations: list[Location] = []  # Those of the bulk list being read.
        self._readers: dict[Any, Callable[[Any], Any]] = {}

    def decode(self, cls: type[T], data: dict[str, Any]) -> T:
        return typing.cast(T, self._reader(cls)(data))

    def _reader(self, hint: Any) -> Callable[[Any], Any]:
        if hint not in self._readers:
            self._readers[hint] = self._make_reader(hint)
        return self._readers[hint]

    def _make_reader(self, hint: Any) -> Callable[[Any], Any]:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Annotated:
            return _read_path
        if origin in (types.UnionType, typing.Union):
            present = self._reader(arguments[0])
            return lambda data: None if data is None else present(data)
        if origin is list:
            return lambda data: self._read_list(self._reader(arguments[0]), data)
        if origin is dict:
            read = self._reader(arguments[1])
            return lambda data: {_read_text(k): read(v) for k, v in _expect(dict, data).items()}
        if hint is Location:
            return self._read_location
        if dataclasses.is_dataclass(hint):
            return lambda data: self._read_record(hint, data)
        special: dict[Any, Callable[[Any], Any]] = {str: _read_text, int: _read_int, float: _read_float}
        return special.get(hint) or (lambda data: _expect(hint, data))

    def _read_list(self, read: Callable[[Any], Any], data: Any) -> list[Any]:
        items = []
        for item in _expect(list, data):
            try:
                items.append(read(item))
            except _MismatchError as error:
                self._note(f"an entry was left out: {error}")
        return items

    def _open_bulk(self, path: str) -> Any:
        self._locations = []
        data = _expect(dict, self._fetch_bulk(path))
        places = _expect(list, data.get("locations", []))
        self._locations = [self._read_record(Location, place) for place in places]
        return data.get("items", [])

    def _read_location(self, data: Any) -> Any:
        if type(data) is int and 0 <= data < len(self._locations):
            return self._locations[data]
        return self._read_record(Location, data)

    def _read_record(self, cls: Any, data: Any) -> Any:
        _expect(dict, data)
        values = {}
        for name, hint, default, bulk, detail in _fields(cls):
            if detail and not self._details:
                continue
            try:
                if name in data:
                    item = data[name]
                    if bulk and isinstance(item, str):
                        item = self._open_bulk(_read_path(item))
                    values[name] = self._reader(hint)(item)
                elif default is dataclasses.MISSING:
                    raise _MismatchError("is missing")
            except _MismatchError as error:
                complaint = f"{cls.__name__}.{name} {error}"
                if default is dataclasses.MISSING:
                    raise _MismatchError(complaint) from None
                self._note(complaint)
        return cls(**values)

    def _note(self, problem: str) -> None:
        if len(self.problems) < 20 and problem not in self.problems:
            self.problems.append(problem)


def _expect(kind: type[T], data: Any) -> T:
    if type(data) is not kind:
        raise _MismatchError(f"should be {kind.__name__}, not {type(data).__name__}")
    return data


def _read_text(data: Any) -> str:
    text = _expect(str, data)
    # A lone surrogate, as in an undecodable file name, would make every later print fail.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _read_int(data: Any) -> int:
    number = _expect(int, data)
    if abs(number) >= 2**63:
        raise _MismatchError("is out of range")
    return number


def _read_float(data: Any) -> float:
    if data in ("nan", "inf", "-inf"):
        return float(data)
    return float(_read_int(data)) if type(data) is int else _expect(float, data)


def _read_path(data: Any) -> str:
    path = _read_text(data)
    if path and not is_inside(path):
        raise _MismatchError(f"points outside the dump: {path[:200]!r}")
    return path
