"""Names and text that are the same in every run: no UUIDs, no addresses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

RESUME_PREFIX = "torch_dynamo_resume_in_"
RESUME_NAME = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)*_at_(\d+)")
GRAPH_PREFIX = "__compiled_fn_"

_UUID = r"_[0-9a-f]{8}(?:_[0-9a-f]{4}){3}_[0-9a-f]{12}"
_NAME_WITH_UUID = re.compile(rf"(__(?:compiled_fn|resume_at)[_0-9]*?){_UUID}")
_NAME_WITH_ID = re.compile(r"\b(\w*?)_([0-9]{7,})_c([0-9]+)\b")
_ID = re.compile(r"_[0-9]{7,}_c[0-9]")  # Far quicker to look for than the name that it ends.
_LITERAL_OR_ADDRESS = re.compile(
    r"""((?<!\w)b?'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")| at 0x[0-9a-fA-F]{6,}(?=[>,;])"""
)
_SERIAL_NUMBER = re.compile(
    r"^(__(?:compiled_fn|resume_at|builtins_dict__|gen_rand_values|comprehension))(?:_\d+)+$"
    r"|^(_\w*?)(?:_\d{7,})?_c\d+(?:_\d+)?$"
)
_LONGEST_NAME_BYTES = 120


class Shortener:
    """Gives each of Dynamo's generated globals one short name, distinct from every other global's.

    A name's form is not enough, since a user's may have it too: it must be one that Dynamo has installed.
    """

    def __init__(self) -> None:
        self._short: dict[str, str] = {}
        self._taken: set[str] = set()
        self._scopes: dict[object, Mapping[str, object]] = {}

    @contextmanager
    def within(self, scope: Mapping[str, object]) -> Iterator[None]:
        """Inside, the names that Dynamo has put in these globals are known."""
        entry = object()
        self._scopes = {**self._scopes, entry: scope}
        try:
            yield
        finally:
            self._scopes = {key: other for key, other in self._scopes.items() if key is not entry}

    def __call__(self, text: str) -> str:
        if "__" in text:
            text = _NAME_WITH_UUID.sub(self._drop_uuid, text)
        if _ID.search(text):
            text = _NAME_WITH_ID.sub(self._drop_id, text)
        return _LITERAL_OR_ADDRESS.sub(_drop_address, text) if " at 0x" in text else text

    def graph_name(self, name: str) -> str:
        """For the name that Dynamo has chosen for a graph, and installs only once that is compiled."""
        match = _NAME_WITH_UUID.fullmatch(name)
        return self._name(name, match[1]) if match else name

    def _drop_uuid(self, match: re.Match[str]) -> str:
        is_torchs = match[0] in self._short or any(match[0] in scope for scope in self._scopes.values())
        return self._name(match[0], match[1]) if is_torchs else match[0]

    def _drop_id(self, match: re.Match[str]) -> str:
        name, address = match[0], int(match[2])
        if name in self._short or any(
            name in scope and id(scope[name]) == address for scope in self._scopes.values()
        ):
            return self._name(name, f"__{match[1].strip('_') or 'object'}_c{match[3]}")
        return name

    def _name(self, name: str, wanted: str) -> str:
        if name not in self._short:
            short, uses = wanted, 1
            while short in self._taken or any(
                _means_else(scope, short, name) for scope in self._scopes.values()
            ):
                uses += 1
                short = f"{wanted}_{uses}"
            self._short[name] = short
            self._taken.add(short)
        return self._short[name]


def _drop_address(match: re.Match[str]) -> str:
    """Only from an object's own text, as in `<function f at 0x7f3c>`."""
    text, start = match.string, match.start()
    return "" if not match[1] and text.rfind("<", 0, start) > text.rfind("\n", 0, start) else match[0]


def _means_else(scope: Mapping[str, object], short: str, name: str) -> bool:
    return short in scope and (name not in scope or scope[short] is not scope[name])


def without_serial_number(name: str) -> str:
    """One of Dynamo's globals, without the count that depends on what else the process has compiled."""
    return _SERIAL_NUMBER.sub(r"\1\2", name)


def identifier(name: str) -> str:
    """A code object's name, fit to end an identifier and to stand in a file name on any system."""
    plain = "".join(c if f"_{c}".isidentifier() else "_" for c in name.replace("<", "").replace(">", ""))
    return plain.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore") or "_"


def plain_name(function: str) -> str:
    """The user's name for a function, given its own or that of a resume function made from it."""
    match = RESUME_NAME.fullmatch(function)
    return match[1] if match else function


def function_label(function: str) -> str:
    match = RESUME_NAME.fullmatch(function)
    return f"{match[1]} (after line {match[2]})" if match else function
