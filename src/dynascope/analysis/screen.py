"""Sections of items that are shortened until they fit one screen."""

from __future__ import annotations

from dataclasses import dataclass, field

from dynascope.text.terminal import BLANK, SOURCE_WIDTH, Line, clip, heading

INDENT = " " * 6


@dataclass
class Item:
    """One thing to say. A crowded screen shows only its headline, with the source beside it."""

    headline: Line
    source: str = ""
    details: list[Line] = field(default_factory=list)
    brief: bool = False

    def lines(self) -> list[Line]:
        if not self.source:
            return [self.headline] if self.brief else [self.headline, *self.details]
        if self.brief:
            return [[*self.headline, ("  |  ", "dim"), clip(self.source, SOURCE_WIDTH // 2)]]
        return [self.headline, [INDENT, clip(self.source, SOURCE_WIDTH)], *self.details]


@dataclass
class Section:
    title: str
    items: list[Item]
    hidden: int = 0

    def lines(self) -> list[Line]:
        more = [[(f"  ... and {self.hidden} more", "dim")]] if self.hidden else []
        return [BLANK, heading(self.title), *(line for item in self.items for line in item.lines()), *more]


def shrink(sections: list[Section], room: int) -> bool:
    """Shorten, then drop, the least important items until they fit. Says whether that was needed."""

    def height(section: Section) -> int:
        return len(section.lines())

    if sum(map(height, sections)) <= room:
        return False
    for section in sections:
        section.hidden = len(section.items[room:])
        del section.items[room:]
    while sum(map(height, sections)) >= room:
        long = [[item for item in section.items if len(item.lines()) > 1] for section in sections]
        lesser = max(reversed(long), key=len)
        crowded = max(reversed(sections), key=lambda section: len(section.items))
        # The worst item of a section keeps its details for as long as there are others to drop.
        if len(lesser) > 1 or (lesser and len(crowded.items) == 1):
            lesser[-1].brief = True
        elif len(crowded.items) > 1:
            crowded.items.pop()
            crowded.hidden += 1
        else:
            break
    return True
