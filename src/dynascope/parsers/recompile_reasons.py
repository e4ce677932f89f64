"""What changed at a recompile, from torch's reason and from the guards before and after it.

torch names the first guard that failed, and seldom a value. The new compilation shows the values: it
describes its tensors, and guards on its constants.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dynascope.parsers.guards import TENSOR, kept_settings, split_comment, without_addresses
from dynascope.parsers.sizes import NUMBER, guard_origin
from dynascope.recording.model import UNKNOWN_VALUE, Guard, GuardFailure
from dynascope.text.spelling import spell

MOST_FAILURES = 12

_ENTRY = re.compile(r"(!?\d+(?:/\d+)+): ")
_LOCAL = re.compile(r"\bL\['([^']*)'\]")
_MISMATCH = re.compile(r"tensor '(.+)' (.+?) mismatch(?: at index (\d+))?\. expected (.*?)(?:, actual (.*))?")
_TENSOR_KINDS = {
    "size": "shape",
    "rank": "dimensions",
    "dispatch key set": "dispatch_keys",
    "device index": "device",
}
_SIZE_TERM = re.compile(r"[\w.\[\]']+?\.(?:size|stride)\(\)\[\d+\]")
_DEVICES = ("CPU", "CUDA", "XPU", "MPS", "Meta")
_CONSTANT = r"(?P<old>None|True|False|-?[\d.]+(?:e[+-]?\d+)?|-?inf|b?['\"(\[{].*|torch\.\w+|device\(.*\))"
_PATTERNS = [  # With the kind of change, and its old and new value unless those must be looked for.
    (r"Cache line invalidated because (?P<subject>.+?)(?: got deallocated)?", "freed", "", ""),
    (r"BACKEND_MATCH.*", "backend", "", ""),
    (r"Duplicate tensors found: (?P<pair>\[.*\])", "aliasing", "distinct", "the same tensor"),
    (r"expected type of '(?P<subject>.+?)' to be .*?(?:found (?P<new>.*))?", "type", "Tensor", None),
    (r"(?:KeyError on|\w+ failed on source) (?P<subject>.+)", "attribute", "present", "missing"),
    (r"utils_device\.CURRENT_DEVICE == (?P<old>.*)", "default_device", None, None),
    (r"___check_torch_function_mode_stack.*", "torch_function_modes", "", ""),
    (r"___check_type_id\((?P<subject>.+), \d+\)(?:, type=<class '(?P<old>.*)'>)?.*", "type", None, None),
    (r"___check_obj_id\((?P<subject>.+), \d+\).*", "identity", "", ""),
    (r"len\((?P<subject>.+)\) [=!]= (?P<old>\d+)", "length", None, None),
    (r"not ___dict_contains\((?P<key>.+?), (?P<subject>.+)\)", "keys", "without {key}", "with {key}"),
    (r"___dict_contains\((?P<key>.+?), (?P<subject>.+)\)", "keys", "with {key}", "without {key}"),
    (r"hasattr\((?P<subject>.+), '(?P<attribute>\w+)'\) == False", "attribute", "absent", "present"),
    (r"not hasattr\((?P<subject>.+), '(?P<attribute>\w+)'\)", "attribute", "absent", "present"),
    (r"not (?P<subject>[\w.\[\]']+)", "length", "0", None),
    (r"(?P<subject>\S+) is not None", "value", "not None", "None"),
    (rf"(?P<subject>(?:(?!\.size\(|\.stride\()\S)+) (?:==|is) {_CONSTANT}", "value", None, None),
    (r"(?P<subject>\S+) is (?P<other>\S+)", "aliasing", "the same object", "distinct"),
]


@dataclass
class Call:
    """What a log shows of the call that missed the cache. Its dictionaries go by source, without `L[...]`."""

    guards: list[Guard] = field(default_factory=list)
    tensors: dict[str, dict[str, str]] = field(default_factory=dict)  # By kind of change.
    numbers: dict[str, str] = field(default_factory=dict)

    @cached_property
    def codes(self) -> set[str]:
        return {guard.code for guard in self.guards}

    @cached_property
    def by_subject(self) -> dict[str, list[Guard]]:
        guards: dict[str, list[Guard]] = {}
        for guard in self.guards:
            guards.setdefault(bare(guard.subject), []).append(guard)
        return guards


def split_reasons(payload: str) -> list[tuple[str, str]]:
    """The id of each cache entry, if torch gives it, and why that entry failed."""
    texts = json.loads(payload) if payload.lstrip().startswith("[") else [payload]
    matches = ((_ENTRY.match(text), text) for text in map(str, texts))
    return [(match[1], text[match.end() :]) if match else ("", text) for match, text in matches]


def bare(source: str) -> str:
    """As torch spells it in a reason."""
    return _LOCAL.sub(r"\1", source) if "L['" in source else source


def explain(reason: str, old: Sequence[Guard], call: Call) -> list[GuardFailure]:
    """torch's own reason first, then whatever else differs from the `old` guards."""
    code = bare(split_comment(reason.partition("\n")[0][:10_000])[0])
    seen = [failure for guard in old for failure in _differences(guard, call)]
    named = list(_named(code, old, call, seen)) if code else []
    taken = {failure.subject for failure in named}
    failures = [*named, *(failure for failure in seen if failure.subject not in taken)][:MOST_FAILURES]
    sources = {bare(guard.subject): guard.subject for guard in old if guard.code not in call.codes}
    for failure in failures:
        failure.source = sources.get(failure.subject, "")
        failure.guard, failure.subject = without_addresses(failure.guard), spell(failure.subject)
        failure.origin = guard_origin(failure, reason if failure is failures[0] else "")
    return failures


def _named(code: str, old: Sequence[Guard], call: Call, seen: list[GuardFailure]) -> Iterator[GuardFailure]:
    if code.startswith("GLOBAL_STATE"):
        yield from _settings(code, old, call)
    elif mismatch := _MISMATCH.fullmatch(code):
        of_tensor = [failure for failure in seen if failure.subject == mismatch[1]]
        yield from of_tensor or [_mismatch(mismatch, old)]
    else:
        guard = next((guard for guard in old if bare(guard.code) == code), None) or Guard(code)
        failure = _read_guard(guard, call)
        if failure.kind == "type":  # A constant's own guard says more.
            failure = next((each for each in seen if each.subject == failure.subject), failure)
        owners = (g.location for g in old if g.location and bare(g.subject) == failure.subject)
        failure.location = failure.location or next(owners, None)
        yield failure


def _settings(code: str, old: Sequence[Guard], call: Call) -> Iterator[GuardFailure]:
    before, after = (
        next((g.code for g in each if g.kind == "GLOBAL_STATE"), "") for each in (old, call.guards)
    )
    words = code.partition("changed:")[2].split()
    for name in dict.fromkeys(re.sub(r"^autocast.*", "autocast", word) for word in words):
        values = [kept_settings(text).get(name, "") for text in (before, after)]
        values = values if all(values) and values[0] != values[1] else ["", ""]
        yield GuardFailure(before or code, "", "global_state", name, values[0], values[1])


def _mismatch(match: re.Match[str], old: Sequence[Guard]) -> GuardFailure:
    """For a tensor that nothing more is known of, as when the recompile limit stopped the compilation."""
    subject, what, index, expected, actual = match.groups("")
    guard = next((g for g in old if g.code.startswith("check_tensor(") and bare(g.subject) == subject), None)
    kind = _TENSOR_KINDS.get(what, what)
    if guard and index and (before := tensor_facts(guard.code).get(kind)):
        sizes = before.strip("[]").split(", ")
        later = [UNKNOWN_VALUE] * (len(sizes) - int(index) - 1)  # torch stops at the first that differs.
        expected, actual = before, f"[{', '.join([*sizes[: int(index)], actual, *later])}]"
    elif kind == "dimensions":
        expected, actual = f"{expected} dimensions", f"{actual} dimensions"
    elif kind == "requires_grad":
        expected, actual = ("True", "False") if expected.endswith("1") else ("False", "True")
    location = guard.location if guard else None
    return GuardFailure(guard.code if guard else match[0], "", kind, subject, expected, actual, location)


def _read_guard(guard: Guard, call: Call) -> GuardFailure:
    """What it means that this guard failed."""
    code = bare(guard.code)
    failure = GuardFailure(guard.code, location=guard.location)
    for pattern, kind, old, new in _PATTERNS:
        if match := re.fullmatch(pattern, code):
            found = match.groupdict("")
            failure.kind, failure.subject = kind, _subject(found)
            failure.old = found.get("old", "") if old is None else old.format(**found)
            failure.new = (
                (found.get("new") or _now(kind, failure.subject, call))
                if new is None
                else new.format(**found)
            )
            if kind in ("default_device", "torch_function_modes"):
                failure.kind, failure.subject = "global_state", kind
            if kind == "value" and all(map(NUMBER.fullmatch, numbers := (failure.old, failure.new))):
                types = ["int" if value.lstrip("-").isdecimal() else "float" for value in numbers]
                if types[0] != types[1]:
                    failure.kind, failure.old, failure.new = "type", *types
            if not failure.old and failure.new == UNKNOWN_VALUE:
                failure.new = ""
            return failure
    terms = _SIZE_TERM.findall(code) or [name for name in call.numbers if name in re.findall(r"[\w.]+", code)]
    if terms or guard.kind == "SHAPE_ENV":
        values = (f"{spell(term)} = {_size(term, call)}" for term in dict.fromkeys(terms))
        failure.kind, failure.subject = "shape_condition", next(iter(terms), bare(guard.subject))
        failure.old, failure.new = spell(code), ", ".join(values)
    return failure


def _subject(found: dict[str, str]) -> str:
    subject, attribute = found.get("subject", ""), found.get("attribute", "")
    if pair := found.get("pair"):
        return " and ".join(sorted(re.findall(r'"([^"]*)"', pair)))
    if attribute:
        return f"{subject}'s mark_dynamic" if attribute.startswith("_dynamo_") else f"{subject}.{attribute}"
    return f"{subject} and {found['other']}" if "other" in found else subject


def _now(kind: str, subject: str, call: Call) -> str:
    """The subject's value, length or type in the new call."""
    if kind == "value" and (number := call.numbers.get(subject) or call.numbers.get(spell(subject))):
        return number
    if subject in call.tensors and kind in ("value", "type"):
        return "a tensor" if kind == "value" else "Tensor"
    for guard in call.by_subject.get(subject) or call.by_subject.get(spell(subject), []):
        code = bare(guard.code)
        for pattern, other_kind, old, _ in _PATTERNS:
            if other_kind == kind and (match := re.fullmatch(pattern, code)):
                found = match.groupdict("")
                if found.get("subject") == subject and (value := found.get("old") or old):
                    return value
    return UNKNOWN_VALUE


def _size(term: str, call: Call) -> str:
    if match := re.fullmatch(r"(.+)\.(size|stride)\(\)\[(\d{1,3})\]", term):
        sizes = call.tensors.get(match[1], {}).get("shape" if match[2] == "size" else "stride", "")
        if size := "".join(sizes.strip("[]").split(", ")[int(match[3]) :][:1]):
            return size
    return call.numbers.get(term, UNKNOWN_VALUE)


def tensor_facts(code: str) -> dict[str, str]:
    """What a `check_tensor` guard asks for, by kind of change. A size that may be anything is `*`."""
    match = TENSOR.search(code)
    if match is None:
        return {}
    facts = {"shape": match["size"].replace("None", "*"), "stride": match["stride"].replace("None", "*")}
    facts |= {"dtype": match["dtype"], "requires_grad": match["requires_grad"]}
    if (backend := match["keys"].partition(",")[0]) in _DEVICES:
        facts["device"] = backend.lower() + ("" if match["index"] == "None" else f":{match['index']}")
    return facts


def _differences(guard: Guard, call: Call) -> Iterator[GuardFailure]:
    """Where the call is known to break a guard on a tensor or on a constant."""
    if guard.code in call.codes:
        return
    subject = bare(guard.subject)
    if guard.code.startswith("check_tensor(") and (now := call.tensors.get(subject)):
        before = tensor_facts(guard.code)
        changed = [kind for kind in before if kind in now and not _fits(before[kind], now[kind])]
        for kind in changed:
            is_reshaped = kind == "shape" and _rank(before[kind]) != _rank(now[kind])
            if kind != "stride" or "shape" not in changed:
                label = "dimensions" if is_reshaped else kind
                yield GuardFailure(guard.code, "", label, subject, before[kind], now[kind], guard.location)
    elif (
        guard.kind in ("", "EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH", "LENGTH_CHECK")
        and subject in call.by_subject
    ):
        failure = _read_guard(guard, call)
        if failure.kind in ("value", "length") and failure.new not in (failure.old, UNKNOWN_VALUE):
            yield failure


def _rank(sizes: str) -> int:
    return 0 if sizes == "[]" else sizes.count(",") + 1


def _fits(wanted: str, actual: str) -> bool:
    if not wanted.startswith("["):
        return wanted in (actual, actual.partition(":")[0])
    pairs = zip(wanted.strip("[]").split(", "), actual.strip("[]").split(", "), strict=False)
    return _rank(wanted) == _rank(actual) and all(want in ("*", got) for want, got in pairs)
