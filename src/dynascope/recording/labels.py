"""What people call each function: `Net.forward`, not the name of whichever wrapper Dynamo met first."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import PureWindowsPath

from dynascope.recording.model import Function, Recording
from dynascope.text.names import function_label, plain_name


def origin(functions: Mapping[str, Function], function: Function) -> Function:
    """The user's function that this one is, or continues."""
    seen = {function.id}
    while function.resume_of in functions and function.resume_of not in seen:
        seen.add(function.resume_of)
        function = functions[function.resume_of]
    return function


def wraps_module(function: Function) -> bool:
    """Whether it is the frame that torch puts around one of its own modules in order to compile it."""
    file = PureWindowsPath(function.location.file if function.location else "")
    return function.name == "inner" and file.parts[-2:] == ("_dynamo", "external_utils.py")


def is_wrapper(function: Function) -> bool:
    return bool(function.label) and function.name not in re.split(r"[. ]", function.label)


def wrapper_name(function: Function) -> str:
    return "wrapper" if function.name == "wrapper" else f"wrapper {function.name}"


def own_label(function: Function) -> str:
    """It may be another function's too."""
    return function.label or (
        "inner (a module's call)" if wraps_module(function) else function_label(function.name)
    )


def continuing(label: str, resume: Function) -> str:
    """The label of a resume function, given that of the function that it continues."""
    return label + function_label(resume.name).removeprefix(plain_name(resume.name))


def function_labels(recording: Recording, *, numbered: bool = True) -> dict[str, str]:
    """By id. A break at an `if` makes two resume functions of one name, which `numbered` tells apart."""
    functions = {function.id: function for function in recording.functions}
    origins = {id: origin(functions, function) for id, function in functions.items()}
    labels = {id: own_label(function) for id, function in functions.items() if origins[id] is function}
    for detail in (_wrapper, _place):
        _tell_apart(labels, {id: functions[id] for id in labels}, detail)
    for id, function in functions.items():
        if id not in labels:
            first = origins[id]
            labels[id] = continuing(labels.get(first.id) or own_label(first), function)
    keys = {id: (function.resume_of, labels[id]) for id, function in functions.items() if function.resume_of}
    totals, seen = Counter(keys.values()), Counter[tuple[str, str]]()
    for id, key in keys.items():
        seen[key] += 1
        if numbered and totals[key] > 1:
            labels[id] += f" #{seen[key]}"
    return labels


def _tell_apart(
    labels: dict[str, str], functions: dict[str, Function], detail: Callable[[Function], str]
) -> None:
    details: dict[str, set[str]] = {}
    for id, function in functions.items():
        details.setdefault(labels[id], set()).add(detail(function))
    for id, function in functions.items():
        if len(details[labels[id]]) > 1 and detail(function):
            labels[id] += f" ({detail(function)})"


def _wrapper(function: Function) -> str:
    return f"its {wrapper_name(function)}" if is_wrapper(function) else ""


def _place(function: Function) -> str:
    return (
        f"{PureWindowsPath(function.location.file).name}:{function.location.line}"
        if function.location
        else ""
    )
