"""Guards as text: a few as one Python expression, and all of an entry's as a list."""

from __future__ import annotations

import ast
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from dynascope.builder.headers import header
from dynascope.recording.guards import group_guards, is_routine
from dynascope.recording.model import Compilation, Guard, Location
from dynascope.text.syntax import try_compile, try_parse
from dynascope.text.terminal import inert

Quote = Callable[[Location], str]

_LOOSER_THAN_AND = (ast.BoolOp, ast.IfExp, ast.Lambda, ast.NamedExpr, ast.Tuple)
_TYPE_NOTE = re.compile(r"(.*\)), (type=.*)")
_BUILTINS = re.compile(r"(?<=__builtins_dict_)\w+")  # Each entry numbers them anew.


@dataclass
class SortedGuards:
    telling: dict[str, list[Guard]]  # By compilation: those that tell it from the function's other entries.
    shared: list[Guard]  # Those of all entries that are not routine.


def sort_guards(entries: Sequence[Compilation], failed: set[str]) -> SortedGuards:
    """A routine guard tells entries apart only if it failed, or they expect other things of its subject."""
    keyed = [{_key(guard): guard for guard in entry.guards} for entry in entries]
    counts = Counter(key for guards in keyed for key in guards)
    varying = [{key: guard for key, guard in guards.items() if counts[key] < len(keyed)} for guards in keyed]
    subjects = Counter(
        subject for guards in varying for subject in {(g.kind, g.subject) for g in guards.values()}
    )

    def is_telling(guard: Guard) -> bool:
        is_disputed = subjects[guard.kind, guard.subject] == len(keyed) and "ALIAS" not in guard.kind
        return is_disputed or not is_routine(guard)

    telling = {
        entry.id: [g for key, g in guards.items() if g.code in failed or (key in own and is_telling(g))]
        for entry, guards, own in zip(entries, keyed, varying, strict=True)
    }
    common = (g for key, g in keyed[0].items() if counts[key] == len(keyed) and g.code not in failed)
    return SortedGuards(telling, [guard for guard in common if not is_routine(guard)])


def _key(guard: Guard) -> str:
    return _BUILTINS.sub("", guard.code) if "__builtins_dict_" in guard.code else guard.code


def guard_function(name: str, guards: Sequence[Guard], quote: Quote, then: Iterable[str] = ()) -> str:
    """A function that holds if the guards do, and each of the expressions in `then`."""
    lines, joiner = [], ""
    for heading, guard in _by_line(guards, quote):
        lines += [*heading, joiner + _condition(guard.code)]
        joiner = "and "
    for expression in then:
        lines.append(joiner + expression)
        joiner = "and "
    body = "".join(f"        {line}\n" for line in lines or ["True"])
    return f"def {name}(L, G):\n    return (\n{body}    )\n"


def _by_line(guards: Sequence[Guard], quote: Quote) -> Iterator[tuple[list[str], Guard]]:
    for number, guard in enumerate(guards):
        is_new = number == 0 or guard.location != guards[number - 1].location
        yield [f"# {quote(guard.location) if guard.location else 'Not from any one line'}"] * is_new, guard


@functools.lru_cache(maxsize=4096)
def _condition(guard: str) -> str:
    """The guard as an operand of `and`. What torch words in English stays a string."""
    code, note = inert(guard), ""
    if match := _TYPE_NOTE.fullmatch(code):
        code, note = match[1], f"  # {match[2]}"
    tree = try_parse(code, "eval")
    if tree is None or try_compile(tree, "eval") is None:
        return f"holds({guard!r})"
    return (f"({code})" if isinstance(tree.body, _LOOSER_THAN_AND) else code) + note


def all_guards(title: str, entry: Compilation, quote: Quote) -> str:
    parts = [
        header(
            f"All {len(entry.guards)} guards of {title} (compilation {entry.id}), by the object that "
            "they guard. L holds the call's arguments, G the globals, and ... stands for an address.",
            [],
            "none; this file is for reading.",
        )
    ]
    for group in group_guards(entry.guards):
        parts.append(f"==== {inert(group.owner)}\n")
        for heading, guard in _by_line(group.notable + group.routine, quote):
            parts += [f"{line}\n" for line in (*heading, inert(guard.code))]
        parts.append("\n")
    return "".join(parts)
