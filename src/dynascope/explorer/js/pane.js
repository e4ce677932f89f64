// One pane: a header that chooses the stage, over its text or its picture.
import { documentsOf, sourceDocument } from "./documents.js";
import { chooser, h, setChildren } from "./dom.js";
import { kernelTree, nodeTree } from "./folding.js";
import { linesOf } from "./links.js";
import { Listing } from "./listing.js";
import { Picture } from "./picture.js";
import { shade } from "./profile_view.js";
import { placeKey } from "./run.js";
import { counted, grouped, unique } from "./util.js";

export const AS_PICTURE = "~picture";

export class Pane {
  #body = h("div.pane-body");
  #tools = h("span.pane-tools");
  #count = h("span.pane-count");

  /** `spec` is a document's key, perhaps with AS_PICTURE. `actions` has `choose`, `replace`, `close` and `showFile`. */
  constructor(part, entry, spec, actions) {
    Object.assign(this, { part, entry, spec, actions });
    this.key = spec.replace(AS_PICTURE, "");
    const documents = documentsOf(part, entry);
    const stages = [["source", "Source"], ...documents.map((each) => [each.key, each.title])];
    const content = documents.find((each) => each.key === this.key);
    const drawn = spec !== this.key && content?.drawable;
    const replace = (key) =>
      actions.replace(
        this,
        drawn && documents.find((each) => each.key === key)?.drawable ? key + AS_PICTURE : key,
      );
    const close = h(
      "button.plain",
      { "aria-label": "Close this pane", title: "Close this pane", onclick: () => actions.close(this) },
      "×",
    );
    const header = h(
      "div.pane-header",
      chooser("Stage", stages, this.key, replace),
      this.#tools,
      this.#count,
      close,
    );
    this.element = h("section.pane", { "data-stage": this.key }, header, this.#body);
    if (content?.drawable) {
      const choice = (text, to) =>
        h("button", { "aria-pressed": String(to === spec), onclick: () => actions.replace(this, to) }, text);
      setChildren(
        this.#tools,
        h("span.switch", choice("Text", this.key), choice("Picture", this.key + AS_PICTURE)),
      );
    }
    if (drawn) this.#showPicture(content);
    else if (content) this.#showText(content);
  }

  #showPicture(content) {
    const { graph, kernels, stage } = content;
    const tree = kernels ? kernelTree(this.part, graph, kernels) : nodeTree(this.part, graph, stage);
    this.content = content;
    this.picture = new Picture(tree, content.title, (box) => {
      const { nodes, kernels: ofBox } = box.row;
      const index = content
        .rows()
        .findIndex((row) => (ofBox ? row.kernels?.includes(ofBox[0]) : row.nodes?.includes(nodes[0])));
      this.actions.choose(this, index, { box });
    });
    setChildren(this.#body, this.picture.element);
  }

  #showText(content, decorate) {
    this.content = content;
    this.listing = new Listing(
      content,
      (index, byKey) => this.actions.choose(this, index, { byKey }),
      decorate,
    );
    const missing = !content.rows().length && (content.warning || this.part.whyMissing(content.path));
    const notice = missing || content.warning;
    setChildren(this.#body, notice && h("p.notice", notice), this.listing.element);
  }

  /** For a source pane: shows a file, with marks on the lines that were compiled and those that broke a graph. */
  showFile(file) {
    if (this.content && this.content.file === file) return;
    const { part, entry } = this;
    const own = linesOf(part, entry);
    const others = [...part.compilations.values()].map((each) => linesOf(part, each));
    const breaks = grouped(
      part.recording.breaks.filter((found) => found.location),
      (found) => placeKey(found.location),
    );
    this.#showText(sourceDocument(part, file), (row, line) => {
      const key = placeKey(row.location);
      if (own.has(key)) line.classList.add("compiled");
      else if (others.some((lines) => lines.has(key))) line.classList.add("compiled-elsewhere");
      shade(line, part.lineTimes.get(key));
      for (const cause of unique((breaks.get(key) ?? []).map((found) => found.cause)))
        line.append(h("span.aside.bad", `graph break: ${cause}`));
    });
    const files = unique(
      [file, entry.owner.location?.file, ...[...own.values()].map((frame) => frame.file)].filter(Boolean),
    );
    const options = files
      .map((each) => [each, part.shortName(each)])
      .sort((a, b) => a[1].localeCompare(b[1]));
    setChildren(this.#tools, chooser("File", options, file, this.actions.showFile));
    const inFile = [...own.values(), entry.owner.location].find((location) => location?.file === file);
    this.listing.home = (inFile?.line ?? 1) - 1;
    this.listing.reveal(this.listing.home);
  }

  /** Called once the pane has a size. */
  settle() {
    this.picture?.fit();
    if (!this.listing || !this.content.graph) return;
    // A graph's file opens with hundreds of inputs, and a wrapper's with imports.
    this.listing.home = Math.max(
      this.content.rows().findIndex((row) => (row.nodes || row.kernels) && !row.secondary),
      0,
    );
    this.listing.reveal(this.listing.home);
  }

  focus() {
    (this.listing ?? this.picture)?.element.focus({ preventScroll: true });
  }

  /** Highlights the selection's counterparts, and scrolls to the first unless the selection was made here. */
  show(selection, box) {
    const here = selection?.source === this.content;
    let count;
    if (this.picture) {
      const mine = box && this.picture.root.leaves.includes(box.leaves[0]);
      count = this.picture.mark((row) => selection?.hasRow(row, this.content.graph), mine ? box : undefined);
      if (!mine) this.picture.step(0);
    } else {
      const rows = this.content.rows();
      const chosen = here ? rows.indexOf(selection.row) : -1;
      count = this.listing.mark(selection?.matches(this.content) ?? [], chosen);
      const blamed =
        this.key === "source" && selection?.blamed.find((location) => location.file === this.content.file);
      if (chosen >= 0 || blamed) this.listing.reveal(chosen >= 0 ? chosen : blamed.line - 1);
      else this.listing.step(0);
    }
    const onclick = () => (this.listing ?? this.picture).step(1);
    const next = h(
      "button.plain",
      { title: "Scroll to the next one (n)", onclick },
      `${counted(count, "match", "matches")} ↓`,
    );
    setChildren(this.#count, selection && !here && (count > 1 ? next : count ? "" : "no match"));
  }
}
