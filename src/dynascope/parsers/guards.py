"""Reads the text of one of torch's guards."""

import json
import re

from dynascope.text.literals import blanked, substitute

TENSOR = re.compile(
    r", (?P<type>\w+), DispatchKeySet\((?P<keys>.*?)\), (?P<dtype>torch\.\w+), device=(?P<index>\w+), "
    r"requires_grad=(?P<requires_grad>\w+), size=(?P<size>\[.*?\]), stride=(?P<stride>\[.*?\])\)"
)
SUBJECT = re.compile(r"[LG]\['[^']*'\](?:\.(?!size\(|stride\(|storage_offset\()\w+|\[[^\]]*\])*")
_SCALAR_TYPES = {5: "torch.float16", 6: "torch.float32", 7: "torch.float64", 15: "torch.bfloat16"}
_COMMENT = re.compile(r"#| \(HINT: ")
_IDENTITY = re.compile(r"(___check_(?:obj|type)_id\(.*, )\d+(\))")
_VERSION = re.compile(r"((?:___dict_version\(.*\)|\bid\(.*\)| ids) == )(?:\d+|\([\d, ]+\))")


def split_comment(text: str) -> tuple[str, str]:
    """A guard's verbose text as its code and torch's comment on it."""
    found = _COMMENT.search(blanked(text))
    if found is None:
        return text.strip(), ""
    start = text.find("#", found.start())
    return text[: found.start()].strip(), text[start:] if start >= 0 else ""


def without_addresses(code: str) -> str:
    if "id(" not in code and "ids ==" not in code and "_version(" not in code:
        return code
    if code.startswith("___check_") and (identity := _IDENTITY.match(code)):  # Most of a model's guards.
        return f"{identity[1]}...{code[identity.start(2) :]}"
    return substitute(_VERSION, r"\1...", substitute(_IDENTITY, r"\1...\2", code))


def kept_settings(guard: str) -> dict[str, str]:
    """The global settings in a GLOBAL_STATE guard. Only newer releases print them."""
    try:
        state = json.JSONDecoder().raw_decode(guard.partition(" against ")[2])[0]
        autocast = zip(state["autocast_state"]["enabled"], state["autocast_state"]["dtype"], strict=True)
        dtypes = dict.fromkeys(_SCALAR_TYPES.get(dtype, "on") for enabled, dtype in autocast if enabled)
        return {
            **{name: str(value) for name, value in state.items() if isinstance(value, bool)},
            "autocast": ", ".join(dtypes) or "off",
            "default_dtype": _SCALAR_TYPES.get(state["default_dtype"], ""),
            "num_threads": str(state["num_threads"]),
        }
    except (ValueError, KeyError, TypeError):
        return {}
