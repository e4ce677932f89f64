"""Dumps the graphs that a backend publishes through `lazy_format_graph_code`, as vLLM does."""

from __future__ import annotations

import sys

from torch.fx import GraphModule

from dynascope.capture.fx.stages import write_stage
from dynascope.capture.observer import Observer
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call


class PublishedGraphs(Observer):
    def start(self) -> None:
        self.session.before(hooks.PUBLISH_GRAPH, "writing a backend's graph", self._write)

    def _write(self, call: Call) -> None:
        frame = hooks.PUBLISHING.above(sys._getframe())
        if not (frame and frame.f_back) or str(frame.f_back.f_globals.get("__name__")).startswith("torch."):
            return  # torch's own graphs have their stages.
        name, gm = frame.f_locals["name"], frame.f_locals["gm"]
        if isinstance(gm, GraphModule) and (graph := self.session.current_graph()):
            write_stage(self.session, graph, gm, "published", "", title=str(name))
