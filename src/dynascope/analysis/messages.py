"""The useful part of one of torch's error messages."""

from __future__ import annotations

import re
from typing import NamedTuple

from dynascope.text.syntax import try_parse

_FAKE_CALL = re.compile(r"with fake tensors: call_\w+ (.+?)\(\*(.*?)\): got (\w+)\((.*)\)$", re.M)
_FAKE_TENSOR = re.compile(
    r"FakeTensor\(\.\.\., (?:device='[^']*', )?size=\(([^)]*?),?\)(?:, dtype=torch\.(\w+))?"
)
_WRAPPING = re.compile(
    r"\A(?:backend=[^\n]* raised:\n)?(?:LoweringException: )?(?:(\w+(?:Error|Exception)): )?"
)
_TAIL = re.compile(
    r"\n\s*(?:args\[0\]:|While executing |Original traceback|Found from|Framework stack|User [sS]tack|Hint:"
    r"|Developer debug context|Caused by:|For more |Suggested fixes|The error above|This error most often"
    r"|consider using data-dependent)| Hint: | If you're using mark_dynamic"
)
_NOISE = re.compile(r' ?For more information, run with TORCH_LOGS="[^"]*"\.?|Explanation: ')
_BUILD_ERROR = re.compile(r"^.*?\b((?:fatal )?error\b.*)$", re.M)


class Gist(NamedTuple):
    text: str
    operator: str = ""
    inputs: str = ""


def gist(kind: str, message: str) -> Gist:
    """`kind` is the exception's type, which gives way to that of any exception that it only wraps."""
    if call := _FAKE_CALL.search(message):
        literal = getattr(getattr(try_parse(call[4], "eval"), "body", None), "value", None)
        operator = re.sub(r"^<(?:built-in )?(?:function|method) ([\w.]+).*", r"\1", call[1])
        inputs = ", ".join(f"{dtype}[{size}]" for size, dtype in _FAKE_TENSOR.findall(call[2]))
        text = _TAIL.split(literal if isinstance(literal, str) else call[4], 1)[0]
        return Gist(f"{call[3]}: {text}", operator, inputs)
    wrapping = _WRAPPING.match(message)
    assert wrapping
    kind, text = wrapping[1] or kind, message[wrapping.end() :]
    if "\nOutput:\n" in text:  # A build's command comes first, and can fill a page.
        output = text.partition("\nOutput:\n")[2]
        text = "; ".join(_BUILD_ERROR.findall(output)[:2]) or output
    text = _NOISE.sub("", _TAIL.split(text, 1)[0]).strip()
    target = re.search(r"\n +target: (\S+)", text)
    text = text[: target.start()] if target else text
    if len(lines := text.splitlines()) > 8:  # Such as a kernel's source, which the reason follows.
        text = "\n".join([*lines[:3], "...", *lines[-3:]])
    return Gist(f"{kind}: {text}" if text else kind, target[1] if target else "")
