// For each graph: what is saved for backward, what is recomputed, and what is alive at the peak.
import { h, paged } from "./dom.js";
import { sum } from "./util.js";
import { bar, link, quote, section } from "./widgets.js";

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 3);
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${["KiB", "MiB", "GiB"][power - 1]}` : `${bytes} B`;
}

function holdings(part, graph, memory) {
  const row = ({ bytes, location, tensors, largest }) =>
    h(
      "div.cost",
      h("span.amount", size(bytes)),
      h("span.track", bar(bytes / memory.bytes, `memory-${memory.kind.replace(/\W/g, "")}`)),
      h(
        "div",
        location ? quote(part, location, { entry: graph.compilation }) : "Other lines",
        h("small.dim", tensors > 1 ? `${tensors} tensors, the largest ${largest}` : largest),
      ),
    );
  const remark = {
    saved: memory.input_bytes > 0 && `and ${size(memory.input_bytes)} of inputs, besides parameters`,
    peak: `estimated, without the graph's inputs, while ${memory.kernel} runs`,
  }[memory.kind];
  return [
    h("h3", `${size(memory.bytes)} ${memory.title} `, h("small.dim", remark)),
    paged(memory.lines, row, 6),
  ];
}

export function memoryView(_run, part) {
  const weight = (graph) => sum(graph.memory.map((memory) => memory.bytes));
  const graphs = [...part.graphs.values()]
    .filter((graph) => graph.memory.length)
    .sort((a, b) => weight(b) - weight(a));
  const show = (graph) =>
    section(
      [
        link(graph.name, "panes", { entry: graph.compilation }),
        ` of ${part.compilations.get(graph.compilation).owner.label}`,
      ],
      graph.memory.map((memory) => holdings(part, graph, memory)),
    );
  return h(
    "div.page",
    h("h1", "Memory"),
    h("p.dim", "At the sizes of the call that was compiled. Tensors that share memory count once."),
    paged(graphs, show, 10),
  );
}
