"""Records where, and why, Inductor does without the CUDA graphs that were asked for."""

from __future__ import annotations

import re

from torch._inductor import config
from torch._inductor.virtualized import V

from dynascope.builder import events
from dynascope.capture.observer import Observer
from dynascope.recording.model import CudaGraphGap, Location
from dynascope.recording.stacks import outside_torch
from dynascope.torch_internals import hooks
from dynascope.torch_internals.patching import Call

_TASK = "following CUDA graphs"


class CudaGraphs(Observer):
    def start(self) -> None:
        self.session.before(hooks.SKIP_CUDA_GRAPH, _TASK, self._skipped)
        self.session.after(hooks.SPLIT_CUDA_GRAPH, _TASK, self._asked)

    def _skipped(self, call: Call) -> None:
        reason, *stack = re.split(r"\.? *Found from ?:", str(call["msg"]), maxsplit=1)
        reason = re.sub(r"^(skipping cudagraphs? due to )+", "", reason).strip()
        self._add("skipped", reason, "", outside_torch(self.session.parse_stack("".join(stack))))

    def _asked(self, call: Call) -> None:
        node = call["node"]
        # The parts of a fused node are asked about too.
        if not (call.result and config.triton.cudagraphs and node.node and "cuda" in V.graph.device_types):
            return
        own = getattr(node.node, "fx_node", None)
        origins = [own] if own else sorted(node.node.get_origins())
        stacks = (self.session.parse_stack(origin.meta.get("stack_trace")) for origin in reversed(origins))
        location = next(filter(None, map(outside_torch, stacks)), None)
        reason = call.result if isinstance(call.result, str) else ""
        self._add("split", reason, "backward" if V.graph.is_backward else "forward", location)

    def _add(self, kind: str, reason: str, direction: str, location: Location | None) -> None:
        graph = self.session.current_graph()
        gap = CudaGraphGap(kind, reason, graph.name if graph else "", direction, location)
        self.session.emit(events.CudaGraphMissed(gap))
