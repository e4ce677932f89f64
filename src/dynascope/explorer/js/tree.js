// The tree at the left: functions, their cache entries and stages, and on to resume functions.
import { documentsOf } from "./documents.js";
import { fold, h, paged, scrollWithin, setChildren } from "./dom.js";
import { AS_PICTURE } from "./pane.js";
import { href } from "./router.js";
import { clip, rankName } from "./util.js";

const DEEPEST_INDENT = 6;

export class Tree {
  #open = new Set();

  constructor(element) {
    this.element = element;
    element.addEventListener("keydown", (event) => this.#onKey(event));
  }

  /** Draws the tree, unfolded as the user left it and along the way to `current`, a function or an entry. */
  show(part, current, route) {
    Object.assign(this, { part, current, route });
    const focused = this.element.contains(document.activeElement) && document.activeElement.dataset.key;
    const roots = part.roots();
    if (roots.length <= 3 && !this.#open.size) for (const root of roots) this.#open.add(root.id);
    if (current && current !== this.revealed)
      for (const step of wayTo(part, roots, current)) this.#open.add(step.id);
    this.revealed = current;
    setChildren(
      this.element,
      this.#item("Overview", href("overview"), route.view === "overview"),
      this.#item("Timeline", href("timeline"), route.view === "timeline"),
      part.diagnosis.profile.length > 0 && this.#item("Profile", href("profile"), route.view === "profile"),
      [...part.graphs.values()].some((graph) => graph.memory.length) &&
        this.#item("Memory", href("memory"), route.view === "memory"),
      h("h2", part.label ? `Compiled on ${rankName(part.label)}` : "Compiled functions"),
      paged(roots, (root) => this.#function(root, []), 200),
      h("h2", "Dump"),
      this.#item("Files", href("files"), route.view === "files"),
    );
    if (focused)
      this.#links()
        .find((each) => each.dataset.key === focused)
        ?.focus({ preventScroll: true });
    scrollWithin(this.element, this.element.querySelector("[aria-current]"));
  }

  #item(text, address, current, note) {
    return h(
      "a",
      {
        href: address,
        "aria-current": current && "page",
        title: note ? `${text}: ${note}` : text,
        "data-key": address,
      },
      h("span", text),
      note && h("small", note),
    );
  }

  #branch(id, summary, content) {
    const element = fold(summary, content, this.#open.has(id));
    element.firstChild.tabIndex = -1; // Its link takes the focus, and the arrow keys fold.
    element.addEventListener("toggle", () => this.#open[element.open ? "add" : "delete"](id));
    return element;
  }

  #function(each, above) {
    const label = each.resume_of
      ? each.label.replace(/^.* \((after line \d+)\)(.*)/, "resume$2 $1")
      : each.label;
    const hasGraph = each.entries.some((entry) => entry.graphs.length);
    const note = hasGraph ? "" : each.entries.length ? "no graph" : "not compiled";
    const item = this.#item(label, href("function", { id: each.id }), each === this.current, note);
    item.classList.add(hasGraph ? "function" : "dim");
    if (!each.entries.length || above.includes(each)) return item;
    const branch = this.#branch(each.id, item, () =>
      each.entries.map((entry) => this.#entry(entry, [...above, each])),
    );
    branch.classList.toggle("flat", above.length >= DEEPEST_INDENT / 2);
    return branch;
  }

  #entry(entry, above) {
    const { view, show } = this.route;
    const here = entry === this.current;
    const stage = (text, specs) =>
      this.#item(
        text,
        href("panes", { entry: entry.id, show: specs }),
        here && view === "panes" && show === specs,
      );
    const documents = documentsOf(this.part, entry);
    const graphBranch = (graph) => {
      const own = documents.filter((each) => each.graph === graph);
      const picture = own.find((each) => each.drawable);
      const isShown = view === "passes" && this.route.graph === graph.name;
      const stages = () => [
        graph.passes_run > 0 && this.#item("Passes", href("passes", { graph: graph.name }), isShown),
        own.map((each) => stage(each.title, `source,${each.key}`)),
      ];
      if (isShown) this.#open.add(graph.name);
      return this.#branch(
        graph.name,
        stage(graph.name, picture ? `source,${picture.key}${AS_PICTURE}` : "source"),
        stages,
      );
    };
    const content = () => [
      entry.guard_count > 0 &&
        this.#item(
          "Guards",
          href("guards", { entry: entry.id }),
          here && view === "guards",
          String(entry.guard_count),
        ),
      entry.transformed?.file && stage("Transformed code", "source,transformed"),
      entry.transformed?.file && stage("Bytecode", "bytecode,new_bytecode,transformed"),
      entry.graphs.map(graphBranch),
      this.part.resumes(entry).map((next) => this.#function(next, above)),
    ];
    const item = this.#item(
      entry.label,
      href("panes", { entry: entry.id }),
      here && view === "panes" && !show,
      clip(entry.recompile?.causes[0] ?? "", 80),
    );
    return this.#branch(entry.id, item, content);
  }

  #links() {
    return [...this.element.querySelectorAll("a")].filter((each) => each.checkVisibility());
  }

  #onKey(event) {
    const own = event.target.closest("summary")?.parentElement;
    const links = this.#links();
    const move = (by) => links[links.indexOf(event.target) + by]?.focus();
    if (event.key === "ArrowDown") move(1);
    else if (event.key === "ArrowUp") move(-1);
    else if (event.key === "ArrowRight" && own) own.open = true;
    else if (event.key === "ArrowLeft" && own?.open) own.open = false;
    else if (event.key === "ArrowLeft")
      (own ?? event.target).parentElement.closest("details")?.querySelector("a").focus();
    else return;
    event.preventDefault();
  }
}

/** The functions and entries from a root down to `target`. */
function wayTo(part, roots, target) {
  const parents = new Map(roots.map((root) => [root, undefined]));
  for (const step of parents.keys()) {
    for (const next of step.entries ?? part.resumes(step)) if (!parents.has(next)) parents.set(next, step);
  }
  const way = [];
  for (let step = target; step; step = parents.get(step)) way.push(step);
  return way;
}
