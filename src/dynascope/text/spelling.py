"""torch's names for guarded objects, as the user would write them."""

import re

from dynascope.text.literals import outside_literals

_START = r"(?<![\w.])"  # The user's own attribute may be called L, or list.
_SPELLINGS = [
    (_START + r"(?:list|tuple|dict)\.__getitem__\(([^()]*), ([^(),]*)\)", r"\1[\2]"),
    (_START + r"object\.__getattribute__\(([^()]*), '([^\W\d]\w*)'\)", r"\1.\2"),
    (r"___as_tensor\((.*?)\)\.item\(\)", r"\1"),
    (r"___(?:from_numpy|as_tensor)\((.*?)\)", r"\1"),
    (_START + r"G\['__builtins_dict_\w*'\]\['(\w+)'\]", r"\1"),
    (_START + r"[LG]\['([^']*)'\]", r"\1"),
    (r"\._(?:modules|parameters|buffers)\['([^\W\d]\w*)'\]", r".\1"),
    (r"\._modules\['(\d+)'\]", r"[\1]"),
    (r"\.__dict__\['([^\W\d]\w*)'\]", r".\1"),
    (r"\.__code__$", ""),
    (r"\.size\(\)\[", ".shape["),
]
_IMPORTED = re.compile(_START + r"G\['__import_(\w+)'\]")


def spell(source: str) -> str:
    """`self.fc.weight` for `L['self']._modules['fc']._parameters['weight']`."""
    return outside_literals(_respell, source, visible=r"\w*")


def _respell(source: str) -> str:
    source = _IMPORTED.sub(lambda match: match[1].replace("_dot_", "."), source)
    for pattern, replacement in _SPELLINGS:
        source = re.sub(pattern, replacement, source)
    return source
