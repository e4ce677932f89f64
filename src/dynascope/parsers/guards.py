"""Reads the text of one of torch's guards."""

import re

_CODE = re.compile(r"""(?:[^#'"]+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|['"])*""")
_IDENTITY = re.compile(r"(___check_(?:obj|type)_id\(.*, )\d+(\))")
_VERSION = re.compile(r"((?:___dict_version\(.*\)|\bid\(.*\)| ids) == )(?:\d+|\([\d, ]+\))")


def split_comment(text: str) -> tuple[str, str]:
    """A guard's verbose text as its code and torch's comment on it."""
    match = _CODE.match(text)
    end = match.end() if match else 0
    return text[:end].partition(" (HINT: ")[0].strip(), text[end:]


def without_addresses(code: str) -> str:
    return _VERSION.sub(r"\1...", _IDENTITY.sub(r"\1...\2", code))
