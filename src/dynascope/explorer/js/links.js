// What a selected line corresponds to in every other stage.
//
// Graph nodes are the common ground. A line of source stands for the nodes whose call stack passes through it,
// a kernel for the nodes fused into it, and two nodes correspond if they come from one captured node.
import { blame, placeKey } from "./run.js";
import { ASSEMBLY } from "./triton.js";
import { cached, grouped, indexed, unique } from "./util.js";

const fusedCache = new Map();
const lineCache = new Map();

/** The post-grad nodes that were fused into a kernel. */
export function fusedNodes(part, graph, kernel) {
  return cached(fusedCache, kernel, () => {
    // A log may name only the captured nodes behind a kernel.
    if (!kernel.nodes.length)
      return capturedNodes(part, graph).filter((node) => kernel.captured_nodes.includes(node.name));
    const stage = graph.stages.find((each) => each.file === kernel.stage);
    const nodes = stage ? cached(fusedCache, stage, () => indexed(part.nodes(stage), "name")) : new Map();
    return kernel.nodes.map((name) => nodes.get(name)).filter(Boolean);
  });
}

function capturedNodes(part, graph) {
  return graph.stages.filter((stage) => stage.kind === "captured").flatMap((stage) => part.nodes(stage));
}

/** The keys of the source lines that the entry's graphs, breaks and transformed code come from. */
export function linesOf(part, entry) {
  return cached(lineCache, entry, () => {
    const stacks = unique(
      entry.graphs.flatMap((graph) => capturedNodes(part, graph)).map((node) => node.stack),
    );
    const locations = [...(entry.transformed?.links ?? []), ...entry.breaks].map((each) => each.location);
    const frames = [...stacks.flatMap((stack) => stack.frames), ...locations.filter(Boolean)];
    return new Map(frames.map((frame) => [placeKey(frame), frame]));
  });
}

/** The entry that did most with a source line: `preferred` if it has a node from there, else its nearest that does. */
export function entryForLine(part, location, preferred) {
  const key = placeKey(location);
  const entries = [...part.compilations.values()];
  const start = Math.max(entries.indexOf(preferred), 0);
  const nearest = [...entries.slice(start), ...entries.slice(0, start).reverse()];
  const touching = nearest.filter((entry) => linesOf(part, entry).has(key));
  const computes = (entry) =>
    entry.graphs.some((graph) => capturedNodes(part, graph).some((node) => node.stack.keys.includes(key)));
  return touching.find(computes) ?? touching[0] ?? preferred ?? entries[0];
}

function related(a, b) {
  if (a.stage === b.stage) return a === b;
  if (a.origins.length && b.origins.length) return a.origins.some((name) => b.origins.includes(name));
  // torch keeps no origin for gradients, only the line and the module of the operator they belong to.
  return a.stack.id !== "" && a.stack.id === b.stack.id && (!a.module || !b.module || a.module === b.module);
}

export class Selection {
  #byOrigin;
  #byStack;

  /** `row` is a row of `source`, a document, or stands for a box of its picture. */
  constructor(part, source, row) {
    this.part = part;
    this.source = source;
    this.row = row;
    this.graph = row.calls ?? source.graph;
    this.kernels = row.kernels;
    const fused = row.kernels?.flatMap((kernel) => fusedNodes(part, this.graph, kernel));
    this.nodes = row.nodes ?? fused ?? (row.calls ? capturedNodes(part, row.calls) : []);
    this.stacks = unique(this.nodes.map((node) => node.stack)).filter((stack) => stack.id);
    this.line = row.location && !row.calls ? placeKey(row.location) : undefined;
    this.places = new Set(this.line ? [this.line] : this.stacks.flatMap((stack) => stack.keys));
    const blamed = this.line ? [row.location] : this.stacks.map((stack) => blame(stack.frames));
    this.blamed = unique(blamed, placeKey);
    this.#byStack = grouped(this.nodes, (node) => node.stack.id);
    this.#byOrigin = new Map();
    for (const node of this.nodes)
      for (const name of node.origins) cached(this.#byOrigin, name, () => []).push(node);
  }

  hasNode(node, graph) {
    if (this.line) return node.stack.keys.includes(this.line);
    if (graph !== this.graph) return false;
    const candidates = [
      ...node.origins.map((name) => this.#byOrigin.get(name)),
      this.#byStack.get(node.stack.id),
    ];
    return candidates.some((nodes) => nodes?.some((selected) => related(selected, node)));
  }

  hasKernel(kernel, graph) {
    if (this.kernels?.[0].wrapper === kernel.wrapper) return this.kernels.includes(kernel);
    return fusedNodes(this.part, graph, kernel).some((node) => this.hasNode(node, graph));
  }

  hasRow(row, graph) {
    if (row.nodes) return row.nodes.some((node) => this.hasNode(node, graph));
    if (row.kernels) return row.kernels.some((kernel) => this.hasKernel(kernel, graph));
    if (row.decompiled && this.row.decompiled) return row.decompiled === this.row.decompiled;
    if (row.calls) return capturedNodes(this.part, row.calls).some((node) => this.hasNode(node, row.calls));
    return Boolean(row.location) && this.places.has(placeKey(row.location));
  }

  /** The indexes of the document's rows that correspond to the selection. */
  matches(target) {
    // The rows of one kernel share their list, so each is judged once.
    const verdicts = new Map();
    const has = (row) => cached(verdicts, row.kernels ?? row, () => this.hasRow(row, target.graph));
    // Between a Triton kernel and what was built of it, lines correspond one by one.
    const line = this.row.kernelLine;
    const isBuilt = [this.source, target].some((each) => ASSEMBLY.includes(each.language));
    const same = line && isBuilt ? target.rows().flatMap((row, i) => (row.kernelLine === line ? [i] : [])) : [];
    if (same.length) return same;
    return target.rows().flatMap((row, i) => (has(row) ? [i] : []));
  }
}
