// The stages of one cache entry side by side, linked line by line.
//
// Its address: `entry`, `show` (the panes), `file` (in source panes) and `at` (the selected "stage:row").
import { documentsOf, isProven, sourceDocument } from "./documents.js";
import { chooser, h, joined, setChildren } from "./dom.js";
import { entryForLine, Selection } from "./links.js";
import { AS_PICTURE, Pane } from "./pane.js";
import { amend, href } from "./router.js";
import { blame, placeKey } from "./run.js";
import { counted, unique } from "./util.js";
import { breadcrumbs, link } from "./widgets.js";

const MOST_PANES = 6;

const LONG_GRAPH = 150; // Lines. A longer graph is easier to take in as a picture.

function usualPanes(part, documents) {
  const keys = documents.map((each) => each.key);
  const first = (...wanted) => wanted.find((key) => keys.includes(key));
  const last = first("kernels", "forward");
  const graph = documents.find((each) => each.drawable);
  const middle = graph && graph.key + (part.lines(graph.path).length > LONG_GRAPH ? AS_PICTURE : "");
  return unique(last ? ["source", middle, last] : ["source", first("transformed"), middle]).filter(Boolean);
}

export class PanesView {
  #panes = [];
  #heading = h("div.view-header");
  #row = h("div.panes");
  #trail = h("div.trail");
  #box; // The picture's box that was just clicked, which says more than the address does.
  element = h("div.workbench", this.#heading, this.#row, this.#trail);

  constructor(part) {
    this.part = part;
    this.element.addEventListener("keydown", (event) => {
      const by = { "[": -1, "]": 1 }[event.key];
      if (by) this.#panes[this.#panes.findIndex((pane) => pane.element.contains(event.target)) + by]?.focus();
    });
  }

  focus() {
    this.#panes[0]?.focus();
  }

  update(route) {
    const { part } = this;
    const [, atKey, atRow] = route.at?.match(/^(.+):(\d+)$/) ?? [];
    const wanted = part.compilations.get(route.entry ?? "");
    const entry =
      wanted ?? (atKey === "source" ? entryForLine(part, { file: route.file, line: atRow }) : undefined);
    if (!entry) return setChildren(this.element, h("p.notice", "This dump has no such cache entry."));
    if (!this.#row.isConnected) setChildren(this.element, this.#heading, this.#row, this.#trail);
    const documents = documentsOf(part, entry);
    const keys = ["source", ...documents.map((each) => each.key)];
    const asked = (route.show?.split(",") ?? []).filter((spec) =>
      keys.includes(spec.replace(AS_PICTURE, "")),
    );
    const lost = asked.length < 2 && asked.length !== route.show?.split(",").length;
    this.#arrange(entry, lost ? usualPanes(part, documents) : asked.slice(0, MOST_PANES));
    this.#showHeading(keys);

    const source =
      atKey === "source" ? sourceDocument(part, route.file) : documents.find((each) => each.key === atKey);
    const row = this.#box?.row ?? source?.rows()[atRow - 1];
    const selection = source && row && new Selection(part, source, row);
    const file = route.file ?? this.#fileFor(selection);
    for (const pane of this.#panes) {
      if (pane.key === "source") pane.showFile(file);
      pane.show(selection, this.#box);
    }
    this.#box = undefined;
    this.file = file;
    this.#showTrail(selection);
  }

  /** The file to show: the one on screen for as long as the selection has lines in it. */
  #fileFor(selection) {
    const files = selection?.blamed.map((location) => location.file) ?? [];
    if (files.length) return files.includes(this.file) ? this.file : files[0];
    const inGraph = () =>
      blame(
        this.entry.graphs
          .flatMap((graph) => graph.stages)
          .flatMap((stage) => this.part.nodes(stage))
          .find((node) => node.stack.id)?.stack.frames ?? [],
      );
    return (selection && this.file) ?? (this.entry.owner.location ?? inGraph())?.file ?? "";
  }

  /** Keeps the panes that stay, with their scroll positions and folds, and makes the others. */
  #arrange(entry, specs) {
    const old = this.#panes;
    const focused = old.findIndex((pane) => pane.element.contains(document.activeElement));
    const scrolled = old.find((pane) => pane.key === "source");
    const kept = entry === this.entry ? [...old] : [];
    const actions = {
      choose: (pane, index, how) => this.#choose(pane, index, how),
      replace: (pane, spec) => this.#reshape(this.#panes.map((each) => (each === pane ? spec : each.spec))),
      close: (pane) => this.#reshape(this.#panes.filter((each) => each !== pane).map((each) => each.spec)),
      showFile: (file) => amend({ file, ...(this.#selectedInSource && { at: "" }) }),
    };
    this.entry = entry;
    this.#panes = specs.map((spec) => {
      const i = kept.findIndex((pane) => pane.spec === spec);
      return i >= 0 ? kept.splice(i, 1)[0] : new Pane(this.part, entry, spec, actions);
    });
    const top = scrolled?.listing?.element.scrollTop;
    for (const pane of old) if (!this.#panes.includes(pane)) pane.element.remove();
    this.#panes.forEach(
      (pane, i) =>
        this.#row.children[i] === pane.element ||
        this.#row.insertBefore(pane.element, this.#row.children[i] ?? null),
    );
    for (const pane of this.#panes.filter((each) => !old.includes(each))) {
      pane.settle();
      if (pane.key === "source" && this.#following) {
        pane.showFile(scrolled.content.file);
        pane.listing.element.scrollTop = top;
      }
    }
    this.#following = false;
    if (focused >= 0 && !this.#row.contains(document.activeElement)) this.#panes[focused]?.focus();
  }

  #following = false; // Whether a click on a source line has just led to another entry.
  #selectedInSource = false;

  #reshape(specs) {
    amend({ entry: this.entry.id, show: specs.join(",") });
  }

  #choose(pane, index, { box, byKey }) {
    const inSource = pane.key === "source";
    const entry = inSource
      ? entryForLine(this.part, pane.content.rows()[index].location, this.entry)
      : this.entry;
    this.#box = box;
    this.#following = entry !== this.entry;
    amend(
      { entry: entry.id, at: `${pane.key}:${index + 1}`, file: inSource ? pane.content.file : "" },
      { replace: byKey },
    );
  }

  #showHeading(keys) {
    const { entry } = this;
    const specs = this.#panes.map((pane) => pane.spec);
    const shown = this.#panes.map((pane) => pane.key);
    const next =
      keys
        .slice(keys.indexOf(shown.at(-1)) + 1)
        .concat(keys)
        .find((key) => !shown.includes(key)) ?? "source";
    const which =
      entry.owner.entries.length > 1
        ? chooser(
            "Cache entry",
            entry.owner.entries.map((each) => [each.id, each.label]),
            entry.id,
            (id) => amend({ entry: id, ...(!this.#selectedInSource && { at: "" }) }),
          )
        : entry.label;
    setChildren(
      this.#heading,
      breadcrumbs(entry, which),
      h(
        "span.dim",
        joined(
          [
            entry.graphs.map((graph) => graph.name).join(", "),
            entry.guard_count && link(counted(entry.guard_count, "guard"), "guards", { entry: entry.id }),
            entry.transformed?.verdict &&
              link(isProven(entry.transformed) ? "code proven" : "readable code not proven", "panes", {
                entry: entry.id,
                show: `transformed,${isProven(entry.transformed) ? "literal," : ""}new_bytecode`,
              }),
          ],
          " · ",
        ),
      ),
      h("span.spacer"),
      h(
        "button",
        { onclick: () => document.body.classList.toggle("nowrap"), title: "Wrap long lines, or do not (w)" },
        "Wrap",
      ),
      h(
        "button",
        { disabled: specs.length >= MOST_PANES, onclick: () => this.#reshape([...specs, next]) },
        "+ Pane",
      ),
    );
  }

  /** The line under the panes: the calls that lead to the selection, or how to make one. */
  #showTrail(selection) {
    this.#selectedInSource = selection?.source.key === "source";
    const step = (location) => {
      const address = href("panes", {
        entry: this.entry.id,
        show: this.#panes.map((pane) => pane.spec).join(","),
        file: location.file,
        at: `source:${location.line}`,
      });
      const name = `${this.part.shortName(location.file)}:${location.line}`;
      return h(
        "a.place",
        { href: address, title: `${placeKey(location)}\n${this.part.sourceLine(location)}` },
        name,
      );
    };
    const unseen = this.entry.graphs.flatMap((graph) => graph.unseen);
    const hint = unseen.length
      ? `Not recorded: ${unseen.join("; ")}`
      : "Click a line in any pane to see what it corresponds to in the others. A bar in the margin marks compiled source.";
    const modules = unique(selection?.nodes.map((node) => node.module) ?? []);
    if (!selection?.stacks.length) setChildren(this.#trail, hint);
    else if (selection.stacks.length > 1)
      setChildren(this.#trail, "From ", joined(selection.blamed.slice(0, 30).map(step), ", "));
    else
      setChildren(
        this.#trail,
        "From ",
        joined(selection.stacks[0].frames.map(step), " › "),
        modules.length === 1 && modules[0] && ` in ${modules[0]}`,
      );
  }
}
