"""The compiler's settings that advice depends on, in the one form that capture and logs both record."""

from __future__ import annotations

import re
from collections.abc import Mapping

SETTINGS = {
    "torch._dynamo.config": (
        "allow_rnn",
        "allow_unspec_int_on_nn_module",
        "assume_static_by_default",
        "automatic_dynamic_shapes",
        "capture_dynamic_output_shape_ops",
        "capture_scalar_outputs",
        "nested_graph_breaks",
        "recompile_limit",
        "suppress_errors",
        "trace_autograd_ops",
    ),
    "torch.compiler.config": ("dynamic_sources",),
    "torch.fx.experimental._config": ("use_duck_shape",),
}
"""By the module that holds them."""

_SCALAR = r'\\"{}\\": (true|false|\d+|\\"(?:(?!\\").)*\\")'


def in_force(values: Mapping[str, object]) -> dict[str, str]:
    """Each value as Python. torch.compile's `dynamic` exists only as the two settings that it patches."""
    config = {name: repr(value) for name, value in values.items()}
    static, automatic = (config.pop(n, "") for n in ("assume_static_by_default", "automatic_dynamic_shapes"))
    if static and automatic:
        config["dynamic"] = "True" if static == "False" else "False" if automatic == "False" else "None"
    return config


def logged(configs: Mapping[str, str]) -> dict[str, str]:
    """From the settings in a log's metrics, each of which is JSON inside a JSON string."""
    values: dict[str, object] = {}
    for key, module in (("dynamo", "torch._dynamo.config"), ("compiler", "torch.compiler.config")):
        for name in SETTINGS[module]:
            if match := re.search(_SCALAR.format(name), configs.get(key, "")):
                text = match[1]
                if text.startswith("\\"):
                    values[name] = text[2:-2].replace("\\" * 4, "\\")
                else:
                    values[name] = int(text) if text.isdecimal() else text == "true"
    return in_force(values)
