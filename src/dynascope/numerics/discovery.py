"""What a check found, before its places are looked up and its files are written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType

from dynascope.numerics.code import Excerpt, Node, Site, node_name, site_of
from dynascope.numerics.reproducer import Reproducer
from dynascope.numerics.summary import summarise

MOST_INPUTS = 8  # Summaries in one finding.


@dataclass
class Discovery:
    """The fields are those of `recording.model.Finding`."""

    kind: str
    stage: str
    message: str
    operators: list[str] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    compiled_sites: list[Site] = field(default_factory=list)  # In AOT's graphs, for finding the kernels.
    inputs: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    cause: tuple[str, Site] | None = None  # The operator that made an infinity which led to the NaN.
    reproducer: Reproducer | None = None
    transform: str = ""
    definition: CodeType | None = None  # The user's code of that pass.
    lesser: bool = False

    def blame(self, nodes: Sequence[Node], excerpt: Excerpt | None = None) -> None:
        self.operators = list(dict.fromkeys(map(node_name, nodes)))
        self.sites = [site_of(node) for node in nodes]
        self.compiled_sites = [site for site in self.sites if site.node]
        if excerpt:
            named = list(zip(excerpt.names, excerpt.inputs, strict=True))[:MOST_INPUTS]
            self.inputs = [summarise(name, value) for name, value in named if hasattr(value, "dtype")]


def operator_phrase(nodes: Sequence[Node]) -> str:
    """`aten.div.Tensor (in SqrtBackward0)`, or the first few of a group."""
    if len(nodes) == 1:
        name, whole = str(nodes[0].target), site_of(nodes[0]).part_of
        return f"{name} (in {whole})" if whole and whole != name else name
    names = list(dict.fromkeys(str(node.target) for node in nodes))
    return f"a group of {len(nodes)} operators ({', '.join(names[:4])}{', ...' if names[4:] else ''})"
