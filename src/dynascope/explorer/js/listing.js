// A document's rows on screen. The browser lays out only the blocks in view, and only those are coloured.
import { h, setChildren } from "./dom.js";
import { href } from "./router.js";
import { coloured } from "./syntax.js";
import { largest } from "./util.js";

const BLOCK_ROWS = 100;

export class Listing {
  #blocks = [];
  #marks = new Set();
  #stops = [];
  #stop = 0;
  #chosen = -1;
  #observer;

  /** `onChoose(index, byKey)` hears of clicks. `decorate(row, element)` may add to a row as it is drawn. */
  constructor(content, onChoose, decorate = () => {}) {
    this.rows = content.rows();
    this.language = content.language;
    this.decorate = decorate;
    this.element = h("div.listing", { tabindex: 0, role: "group", "aria-label": content.title });
    this.#observer = new IntersectionObserver(
      (seen) => seen.forEach((each) => each.isIntersecting && this.#draw(this.#blocks.indexOf(each.target))),
      { root: this.element, rootMargin: "600px" },
    );
    for (let start = 0; start < this.rows.length; start += BLOCK_ROWS) {
      // Until it is drawn, a block holds its plain text, which the browser's own search can find.
      const rows = this.rows.slice(start, start + BLOCK_ROWS);
      const block = h(
        "div.block.undrawn",
        { style: `--rows: ${rows.length}` },
        rows.map((row) => row.text).join("\n"),
      );
      this.#blocks.push(block);
      this.#observer.observe(block);
    }
    this.element.style.setProperty(
      "--columns",
      Math.min(largest(this.rows.map((row) => row.text.length)), 5000),
    );
    setChildren(this.element, this.#blocks);
    this.#draw(0);
    this.element.addEventListener("click", (event) => {
      const line = event.target.closest(".line");
      if (line && !event.target.closest("a") && getSelection().isCollapsed)
        onChoose(Number(line.dataset.index), false);
    });
    this.element.addEventListener("keydown", (event) => this.#onKey(event, onChoose));
  }

  #onKey(event, onChoose) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
    if (move) {
      const next = this.#chosen >= 0 ? this.#chosen + move : (this.#stops[this.#stop] ?? this.home ?? 0);
      if (this.rows[next]) onChoose(next, true);
    } else if (event.key.toLowerCase() === "n") this.step(event.key === "n" ? 1 : -1);
    else return;
    event.preventDefault();
  }

  #draw(number) {
    const block = this.#blocks[number];
    if (!block?.classList.contains("undrawn")) return;
    block.classList.remove("undrawn");
    this.#observer.unobserve(block);
    const start = number * BLOCK_ROWS;
    setChildren(
      block,
      this.rows.slice(start, start + BLOCK_ROWS).map((row, i) => this.#line(row, start + i)),
    );
    this.#paint(block);
  }

  #line(row, index) {
    const [margin] = row.text.match(/^ */);
    const code = row.heading
      ? [h("b", row.text), h("small", row.heading)]
      : [h("span.margin", margin), coloured(row.text.slice(margin.length), row.language ?? this.language)];
    const indent = Math.min(margin.length / 2, 12);
    const attributes = { "data-index": index, "data-number": row.number, style: `--indent: ${indent}` };
    const line = h(`div.line.${row.heading ? "heading" : ""}`, attributes, h("code", code));
    for (const { id, label } of row.resumes ?? [])
      line.append(h("span.aside", h("a", { href: href("function", { id }) }, `→ ${label}`)));
    for (const text of row.asides ?? []) line.append(h("small", text));
    if (row.unfused?.length) {
      const summary = h("summary", { onclick: (event) => event.stopPropagation() }, "Why fusion ends here");
      line.append(h("details", summary, row.unfused.map((text) => h("small", text))));
    }
    this.decorate(row, line);
    return line;
  }

  #paint(block) {
    for (const line of block.children) {
      const index = Number(line.dataset.index);
      line.classList.toggle("match", this.#marks.has(index));
      line.classList.toggle("chosen", index === this.#chosen);
    }
  }

  /** Highlights rows, and returns how many separate places they make. */
  mark(indexes, chosen = -1) {
    this.#marks = new Set(indexes);
    this.#chosen = chosen;
    const starts = indexes.filter((index) => !this.#marks.has(index - 1) || this.rows[index].heading);
    const primary = starts.filter((index) => !this.rows[index].secondary);
    this.#stops = primary.length ? primary : starts;
    this.#stop = 0;
    this.#blocks.forEach((block) => this.#paint(block));
    return this.#stops.length;
  }

  step(by) {
    if (!this.#stops.length) return;
    this.#stop = (this.#stop + by + this.#stops.length) % this.#stops.length;
    this.reveal(this.#stops[this.#stop]);
  }

  /** Scrolls a row into view, unless it is there. */
  reveal(index) {
    if (!this.rows[index]) return;
    const number = Math.floor(index / BLOCK_ROWS);
    for (const near of [number - 1, number, number + 1]) {
      // Their true heights decide where the row is, so they cannot wait to be laid out.
      this.#draw(near);
      this.#blocks[near]?.classList.add("measured");
    }
    const line = this.#blocks[number].children[index % BLOCK_ROWS].getBoundingClientRect();
    const view = this.element.getBoundingClientRect();
    const margin = index === this.#chosen ? 0 : view.height / 4;
    if (line.top >= view.top && line.bottom <= view.bottom - margin) return;
    this.element.scrollTop += line.top - view.top - view.height / (this.rows[index].heading ? 20 : 4);
  }
}
