// The dump's files, with what each is: the only way to full code, runnable scripts and reproducers.
import { fileDocument, STAGE_TITLES } from "./documents.js";
import { fold, h, paged } from "./dom.js";
import { Listing } from "./listing.js";
import { counted, grouped } from "./util.js";
import { link, section } from "./widgets.js";

const FILE_TITLES = new Map([
  ...STAGE_TITLES,
  ["full_code", "Its guards and code, for every cache entry"],
  ["transformed_code", "A rewritten frame"],
  ["guards", "Every guard of one cache entry"],
  ["bytecode", "A code object, for dill.load"],
  ["backend", "The backend's graph"],
  ["fusion", "Picture of the fusion"],
  ["kernel_source", "A kernel"],
  ["runnable", "A script that compiles the graph by itself"],
  ["gdb_script", "A script that stops gdb in the kernel"],
  ["reproducer", "A script that shows the wrong number again"],
  ["reproducer_part", "Needed by a reproducer"],
  ["partial_graph", "A graph as far as it was traced"],
  ["wild_graph", "An FX graph of no compiled function"],
  ["log", "The compiler's log"],
  ["settings", "torch's settings"],
  ["record", "A record of the log, as it stands there"],
]);
const FILE_SECTIONS = new Map([
  ["full_code", "Compiled functions"],
  ["reproducer", "Reproducers"],
  ["reproducer_part", "Reproducers"],
  ["transformed_code", "Transformed code"],
  ["bytecode", "Transformed code"],
  ["guards", "Guards"],
  ["source", "Copies of the source"],
  ["record", "Other records of the log"],
]);
const MOST_OPEN_GRAPHS = 2;

export function filesView(_run, part) {
  const originals = new Map(part.recording.sources.map((source) => [source.copy, part.fileName(source.file)]));
  const backward = new Set(
    [...part.graphs.values()]
      .flatMap((graph) => [...graph.stages, ...graph.kernels])
      .filter((each) => each.direction === "backward" && each.kind !== "backward")
      .map((each) => each.file),
  );
  const row = ({ path, kind, steppable }) =>
    h(
      "div.file",
      part.texts.has(path) ? link(path, "file", { path }) : h("span", path),
      h(
        "span.dim",
        originals.get(path) ?? FILE_TITLES.get(kind) ?? kind,
        backward.has(path) && h("span.tag", "backward"),
        steppable && h("span.tag", "takes breakpoints"),
        !part.texts.has(path) && h("span.tag", "in the dump's folder only"),
      ),
    );
  const sections = grouped(
    part.recording.files,
    (file) => FILE_SECTIONS.get(file.kind) ?? (file.graph ? "Graphs" : "Other files"),
  );
  const listed = (title) => section(title, paged(sections.get(title) ?? [], row, 30));
  const graphs = [...grouped(sections.get("Graphs") ?? [], (file) => file.graph)];
  const graphFold = ([name, files]) => {
    const owner = part.compilations.get(part.graphs.get(name)?.compilation)?.name;
    const note = [owner, counted(files.length, "file")].filter(Boolean).join(" · ");
    const summary = [h("b", name), " ", h("span.dim", note)];
    return fold(summary, () => paged(files, row, 30), graphs.length <= MOST_OPEN_GRAPHS);
  };
  return h(
    "div.page",
    h("h1", "Files"),
    ["Compiled functions", "Reproducers", "Transformed code"].map(listed),
    section("Graphs", paged(graphs, graphFold)),
    ["Guards", "Copies of the source", "Other files", "Other records of the log"].map(listed),
  );
}

export function fileView(_run, part, { path = "" }) {
  if (part.text(path) === undefined) return h("p.notice", part.whyMissing(path));
  const listing = new Listing(fileDocument(part, path), (index) => {
    listing.mark([], index);
    listing.reveal(index);
  });
  const heading = h("div.view-header", h("h1", link("Files", "files"), h("span.dim", " › "), path));
  return h("div.workbench", heading, h("div.panes", h("section.pane", h("div.pane-body", listing.element))));
}
