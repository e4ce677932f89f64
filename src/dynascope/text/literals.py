"""Keeps the user's strings out of reach while the code around them is searched or rewritten."""

from __future__ import annotations

import re
from collections.abc import Callable

_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")
_PLACEHOLDER = re.compile(r"\0(\d+)\0")  # A `repr` escapes this character.


def outside_literals(rewrite: Callable[[str], str], code: str, *, visible: str = "") -> str:
    """Rewrite `code` with the contents of its string literals hidden, but for those that match `visible`."""
    if "\0" in code:
        return code
    hidden: list[str] = []

    def hide(literal: re.Match[str]) -> str:
        quote, content = literal[0][0], literal[0][1:-1]
        if re.fullmatch(visible, content):
            return literal[0]
        hidden.append(content)
        return f"{quote}\0{len(hidden) - 1}\0{quote}"

    return _PLACEHOLDER.sub(lambda found: hidden[int(found[1])], rewrite(_LITERAL.sub(hide, code)))


def substitute(
    pattern: str | re.Pattern[str], replacement: str | Callable[[re.Match[str]], str], code: str
) -> str:
    """`re.sub`, blind to what string literals hold."""
    return outside_literals(lambda text: re.sub(pattern, replacement, text), code)


def blanked(code: str) -> str:
    """`code` with spaces for what its literals hold. A position found in it is right for `code` too."""
    return _LITERAL.sub(lambda found: found[0][0] + " " * (len(found[0]) - 2) + found[0][0], code)
