"""torch's names for guarded objects, as the user would write them."""

import re

_SPELLINGS = [
    (r"\b(?:list|tuple|dict)\.__getitem__\(([^()]*), ([^(),]*)\)", r"\1[\2]"),
    (r"___as_tensor\((.*?)\)\.item\(\)", r"\1"),
    (r"___(?:from_numpy|as_tensor)\((.*?)\)", r"\1"),
    (r"G\['__builtins_dict_\w*'\]\['(\w+)'\]", r"\1"),
    (r"\b[LG]\['([^']*)'\]", r"\1"),
    (r"\._(?:modules|parameters|buffers)\['([^\W\d]\w*)'\]", r".\1"),
    (r"\._modules\['(\d+)'\]", r"[\1]"),
    (r"\.__dict__\['(\w+)'\]", r".\1"),
    (r"\.__code__$", ""),
    (r"\.size\(\)\[", ".shape["),
]


def spell(source: str) -> str:
    """`self.fc.weight` for `L['self']._modules['fc']._parameters['weight']`."""
    for pattern, replacement in _SPELLINGS:
        source = re.sub(pattern, replacement, source)
    return re.sub(r"\b__import_(\w+)", lambda match: match[1].replace("_dot_", "."), source)
