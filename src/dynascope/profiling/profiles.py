"""Makes the recording's profiles of the core's books."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from dynascope import _core
from dynascope.profiling.device import DeviceSamples
from dynascope.profiling.sites import Site, Sites
from dynascope.recording.model import Kernel, Profile, Recording, Span, Spent, Timing

_MOST_SPANS = 4000
Spot = tuple[int, int, int]


def profiles(
    recording: Recording, sites: Sites, profiler: _core.Profiler, device: DeviceSamples | None
) -> list[Profile]:
    """The function that took longest comes first."""
    found: dict[int, Profile] = {}
    timed = {book[:2]: book for book in device.tally.books()} if device else {}
    books = profiler.books()
    for book in books:
        number, is_backward, whole, compiling, afterwards = book[:5]
        site = sites.by_number[number]
        profile = found.setdefault(
            number, Profile(site.name, list(site.locations), partial=number in sites.partial)
        )
        profile.compile_seconds += compiling / 1e9
        profile.warm_up_seconds += whole[3] / 1e9
        profile.between_seconds += afterwards / 1e9
        if not is_backward:
            profile.calls, profile.warm_up_calls = whole[0], whole[2]
            profile.only_warm_up = not whole[1]
        # The device's times are of some calls, and stand for all.
        on_device = device and all(each[:2] in timed for each in books if each[0] == number and each[2][1])
        if device and on_device and not profile.only_warm_up:
            profile.device, profile.launch_bound = (
                device.name,
                2 * device.launch_bound[number] > device.samples[number],
            )
        _add(
            profile, _Names(recording, sites, book[5]), book, timed.get(book[:2]) if profile.device else None
        )
    return sorted(found.values(), key=lambda profile: (profile.only_warm_up, -profile.seconds))


def _add(profile: Profile, names: _Names, book: Any, sample: Any) -> None:
    column = 2 * profile.only_warm_up
    sampled = {part[:3]: part[3] for part in sample[5]} if sample else {}
    scale = book[2][0] / sample[2][0] if sample else 1
    setattr(profile, "backward" if book[1] else "timing", _timing((sample or book)[2]))
    for *spot, account in book[5]:
        timed = sampled.get(tuple(spot), (0,) * 8) if sample else account
        if account[column] or account[column + 1]:
            spent = names.spent(tuple(spot))
            spent.runs, spent.seconds = account[column], round(timed[column + 1] * scale / 1e9, 9)
            spent.timing = _timing(timed)
            profile.parts.append(spent)
            profile.seconds += spent.seconds
    segments = (sample or book)[6]
    offset = time.time() - time.monotonic()
    if segments and (
        not book[1] or (profile.step and segments[0][3] / 1e9 + offset >= profile.step[0].start)
    ):
        profile.step += _spans(names, segments, book[1], offset)


def _timing(account: Sequence[float]) -> Timing | None:
    median, low, high = (round(each / 1e9, 9) for each in account[4:7])
    return Timing(median, low, high, int(account[7])) if account[7] else None


def _spans(names: _Names, segments: Sequence[Any], is_backward: bool, offset: float) -> Iterator[Span]:
    for segment, following in pairwise(segments[:_MOST_SPANS]):
        if segment[0] in names.sites.by_number and following[3] > segment[3]:
            spent = names.spent(segment[:3])
            details = {"kind": spent.kind, "direction": spent.direction, "kernel": spent.kernel}
            details["pass"] = "backward" * is_backward
            start, seconds = segment[3] / 1e9 + offset, (following[3] - segment[3]) / 1e9
            yield Span(
                spent.name, start, seconds, details={key: text for key, text in details.items() if text}
            )


class _Names:
    """The core knows a kernel by its callee and its turn in the graph; the recording, as `callee#2`."""

    def __init__(self, recording: Recording, sites: Sites, parts: Sequence[Any]) -> None:
        self.sites, self._kernels = sites, dict[Spot, Kernel]()
        known = {(g.name, k.direction, k.name): k for g in recording.graphs for k in g.kernels}
        seen: Counter[tuple[int, int]] = Counter()
        for site, graph, ordinal, _ in parts:  # They are sorted.
            if graph:
                seen[site, graph] += 1
                owner, callee = sites.by_number[graph], sites.by_number[site].name
                name = callee if seen[site, graph] == 1 else f"{callee}#{seen[site, graph]}"
                self._kernels[site, graph, ordinal] = known.get(
                    (owner.name, owner.direction, name)
                ) or Kernel(callee)

    def spent(self, spot: Any) -> Spent:
        site: Site = self.sites.by_number[spot[1] or spot[0]]
        if kernel := self._kernels.get(spot):
            return Spent("kernel", site.name, site.direction, kernel.name, locations=kernel.locations[:8])
        return Spent(site.kind, site.name, site.direction)
