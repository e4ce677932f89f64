"""Keeps the environment's tokens, keys and passwords out of dumps and answers."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache

_SECRET_NAME = re.compile(
    r"TOKEN(?!S|IZ)|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|(?:API|ACCESS|PRIVATE|LICENSE)KEY"
    r"|(?<![A-Z])(?:KEY|PASS|PAT|AUTH|AUTHORIZATION|BEARER|COOKIE|DSN|JWT|WEBHOOK)(?![A-Z])|_PWD$"
)
# These say where a secret is kept, or are settings of a model's or of torch's.
_HARMLESS_NAME = re.compile(
    r"_(?:PATH|FILE|DIR|SOCK|DTYPE|DIM|SIZE|LENGTH|LAYOUT)$|^TORCH.*_(?:KEY_TAG|PASS)$"
)
_SETTING = re.compile(r"(?i)|true|false|yes|no|on|off|none|-?\d")
_TELLING_LENGTH = 24
_IN_A_STRING = (":{}@", "password={}", "Bearer {}")
_VARIABLE = re.compile(r"""\[b?['"]([^'"\n]+)['"]\] ==? b?('(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")""")

_GLOBAL = re.compile(r"G\['([A-Z][A-Z0-9_]*)'\] == '([\w+/=.-]{20,})'")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper())) and not _HARMLESS_NAME.search(name.upper())


class Secrets:
    """A value that could not be ordinary text is masked wherever it stands.

    One that could, such as the password `postgres`, is masked only as a whole string literal or in a
    password's place: replacing it everywhere would rewrite the program's own names.
    """

    def __init__(self) -> None:
        self.masked: dict[str, None] = {}  # The names whose values have turned up.
        self._known: set[tuple[str, str]] = set()
        self._replacements: list[tuple[str, str, str]] = []  # Spelling, mask and name, the longest first.
        self._long: list[tuple[str, str, str]] = []  # Values that their beginning gives away.

    def __len__(self) -> int:
        return len(self._known)

    def learn(self, variables: Mapping[str, str] = os.environ) -> Secrets:
        for name in list(variables):
            if is_secret_name(name):
                self._add(name, variables.get(name, ""))
        return self

    def learn_from(self, text: str) -> None:
        """Find variables in guards and scripts, for a run whose environment is not at hand."""
        for line in text.splitlines() if "environ" in text else ():
            for name, literal in _VARIABLE.findall(line) if "environ" in line else ():
                if is_secret_name(name):
                    self._add(name, literal[1:-1])
        for name, value in _GLOBAL.findall(text):
            if is_secret_name(name):
                self._add(name, value)

    def mask(self, text: str) -> str:
        for spelling, mask, name in self._replacements:
            if spelling in text:
                text = text.replace(spelling, mask)
                self.masked[name] = None
        for value, mask, name in self._long:
            while (start := text.find(value[:_TELLING_LENGTH])) >= 0:  # Something has cut it short.
                length = next(n for n in range(len(value), 0, -1) if text.startswith(value[:n], start))
                text = text[:start] + mask + text[start + length :]
                self.masked[name] = None
        return text

    def _add(self, name: str, value: str) -> None:
        if (name, value) in self._known or _SETTING.fullmatch(value):
            return
        self._known.add((name, value))
        mask = f"<masked {re.sub(r'[^A-Za-z0-9_]', '_', name)}>"
        found: dict[str, str] = {}
        for text in {value, value.strip()} - {""}:
            literals = {repr(text), repr(text.encode(errors="surrogateescape"))[1:]}
            if len(text) >= 20 or (len(text) >= 8 and not re.fullmatch(r"[a-z_ ./-]+|\d+", text)):
                found |= dict.fromkeys([text, *(literal[1:-1] for literal in literals)], mask)
                # torch names a graph's input after the key that it was found under.
                word = re.sub(r"[^A-Za-z0-9]", "_", text)
                names = {word, word.lower()} - {*found} if len(text) >= 20 else ()
                found |= dict.fromkeys(names, re.sub(r"\W", "_", mask[1:-1]))
                continue
            leads = [""] if len(text) >= 5 else [f"{name}'] == ", f"{name}'] == b", f"{name}'] = "]
            found |= {lead + literal: f"{lead}'{mask}'" for lead in leads for literal in literals}
            found |= {form.format(text): form.format(mask) for form in _IN_A_STRING if len(text) >= 5}
        # A double-quoted literal could be a key of the manifest's.
        found = {spelling: other for spelling, other in found.items() if spelling[0] != '"' or other == mask}
        found |= {json.dumps(spelling)[1:-1]: other for spelling, other in found.items()}
        replacements = [*self._replacements, *((spelling, other, name) for spelling, other in found.items())]
        self._replacements = sorted(replacements, key=lambda replacement: -len(replacement[0]))
        if re.match(rf"[\w+=.-]{{{_TELLING_LENGTH + 1}}}", value) and value[:_TELLING_LENGTH] not in mask:
            self._long.append((value, mask, name))


_seen = Secrets()


def remember_environment() -> None:
    """For `mask`: a guard may hold a secret long after the environment has ceased to."""
    _seen.learn()


def mask(text: str) -> str:
    """`text` without the secrets that are in the environment, or have been."""
    return _seen.learn().mask(text)
