"""Tidies torch's script that compiles one graph again, so that it runs anywhere and reveals nothing."""

import re

_VARIABLE = re.compile(r"^os\.environ\['(\w*)[^\n]*\] = '[^']*'\n", re.MULTILINE)
_SETTINGS = ("TORCHINDUCTOR_", "TORCHDYNAMO_", "TRITON_")
_PRIVATE = re.compile(r"DIR|PATH|HOME|TOKEN|SECRET|PASSWORD|KEY|URL|HOST")
_SETTING_LINES = re.compile(r"(?:^torch\.[\w.]+ = .*\n)+", re.MULTILINE)
_UNPRINTABLE_SETTING = re.compile(r"^torch\.[\w.]+ = (?!['\"]).*<.*>.*$", re.MULTILINE)


def tidy(script: str) -> str:
    """torch copies in every variable with TORCH in its name: folders, job ids and tokens among them."""

    def keep_setting(found: re.Match[str]) -> str:
        return found[0] if found[1].startswith(_SETTINGS) and not _PRIVATE.search(found[1]) else ""

    script = _VARIABLE.sub(keep_setting, script)
    # Their order is a set's, which differs from run to run.
    script = _SETTING_LINES.sub(lambda found: "".join(sorted(found[0].splitlines(keepends=True))), script)
    script = script.replace("from math import inf\n", "from math import inf, nan\n", 1)
    return _UNPRINTABLE_SETTING.sub(r"# Set in the run, to a value with no literal: \g<0>", script)
