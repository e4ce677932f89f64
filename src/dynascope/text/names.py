"""Names and text that are the same in every run: no UUIDs, no addresses."""

from __future__ import annotations

import re

RESUME_PREFIX = "torch_dynamo_resume_in_"
GRAPH_PREFIX = "__compiled_fn_"

_UUID = re.compile(r"(__(?:compiled_fn|resume_at)[_0-9]*?)_[0-9a-f]{8}(?:_[0-9a-f]{4}){3}_[0-9a-f]{12}")
_NAME_WITH_ID = re.compile(r"\b(\w*?)_[0-9]{7,}_c([0-9]+)\b")
_ID = re.compile(r"_[0-9]{7,}_c[0-9]")  # Far quicker to look for than the name that it ends.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}(?=[>,;])")
_LONGEST_NAME_BYTES = 120


class Shortener:
    """Gives each of Dynamo's generated globals one short name, distinct from every other's."""

    def __init__(self) -> None:
        self._short: dict[str, str] = {}
        self._uses: dict[str, int] = {}

    def __call__(self, text: str) -> str:
        text = _ADDRESS.sub("", _UUID.sub(r"\1", text))
        return _NAME_WITH_ID.sub(self._drop_id, text) if _ID.search(text) else text

    def _drop_id(self, match: re.Match[str]) -> str:
        if match[0] not in self._short:
            name = f"{match[1]}_c{match[2]}"
            uses = self._uses[name] = self._uses.get(name, 0) + 1
            self._short[match[0]] = name if uses == 1 else f"{name}_{uses}"
        return self._short[match[0]]


def identifier(name: str) -> str:
    """A code object's name, fit to end an identifier and to stand in a file name on any system."""
    plain = "".join(c if f"_{c}".isidentifier() else "_" for c in name.replace("<", "").replace(">", ""))
    return plain.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore") or "_"
