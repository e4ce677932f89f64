"""The places where a profile sees time spent. The core knows each by a number."""

from __future__ import annotations

from dataclasses import dataclass, field

from dynascope import _core
from dynascope.recording.model import Location


@dataclass(frozen=True)
class Site:
    kind: str  # As in `Spent`.
    name: str = ""  # For a call, its label; for a kernel, its callee.
    direction: str = ""
    locations: tuple[Location, ...] = ()


@dataclass
class Sites:
    numbers: dict[Site, int] = field(default_factory=dict)
    by_number: dict[int, Site] = field(default_factory=lambda: {_core.EAGER_BACKWARD: Site("backward")})
    partial: set[int] = field(default_factory=set)  # Calls that may run entries which have no probes.

    def number(self, site: Site) -> int:
        number = self.numbers.setdefault(site, _core.FIRST_FREE_SITE + len(self.numbers))
        self.by_number[number] = site
        return number
