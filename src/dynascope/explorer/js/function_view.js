// One function: how control passes between its graphs and eager code, and its cache entries.
import { documentsOf, isProven } from "./documents.js";
import { h, joined, paged } from "./dom.js";
import { guardLink } from "./overview.js";
import { AS_PICTURE } from "./pane.js";
import { Picture } from "./picture.js";
import { href } from "./router.js";
import { clip, counted, duration } from "./util.js";
import { card, facts, lineHref, link, placeLink, quote, section } from "./widgets.js";

const MOST_FLOW_FUNCTIONS = 300;
const NARROW_FLOW = 560; // Pixels. A wider picture goes above the entries, not beside them.

/** Boxes for guards, graphs and eager code, each after all that lead to it. */
function flowTree(part, root) {
  const boxes = [];
  const starts = new Map();
  const step = (box, next) => {
    const made = { ...box, inputs: [] };
    for (const each of next) each.inputs.push(made);
    boxes.unshift(made);
    return [made];
  };
  const eager = (entry, next) => {
    const found = entry.breaks.find((each) => each.location);
    const line = found && part.sourceLine(found.location);
    const label = `eager: ${line || (found ? part.placeName(found.location) : "Python")}`;
    const tip = found && `${part.placeName(found.location)}: ${line}\n${found.cause}`;
    return step(
      {
        label,
        note: found?.cause,
        tip,
        kind: "eager",
        href: found ? lineHref(found.location, { entry: entry.id }) : href("panes", { entry: entry.id }),
      },
      next,
    );
  };
  const enter = (entry) => {
    if (!entry.transformed && entry.owner.location) {
      const note = `${entry.label} made no cache entry`;
      return step(
        { label: "not compiled", note, kind: "eager", href: href("panes", { entry: entry.id }) },
        [],
      );
    }
    let next = part.resumes(entry).flatMap(start);
    if (next.length || entry.breaks.length || !entry.graphs.length) next = eager(entry, next);
    for (const graph of [...entry.graphs].reverse()) {
      const captured = graph.stages.find((stage) => stage.kind === "captured");
      const operators = captured ? part.nodes(captured).filter((node) => node.op.startsWith("call")) : [];
      const size = [
        counted(operators.length, "op"),
        graph.kernels.length && counted(graph.kernels.length, "kernel"),
      ];
      const note = joined([entry.label, ...size], " · ").join("");
      next = step(
        { label: graph.name, note, kind: "kernel", href: href("panes", { entry: entry.id }) },
        next,
      );
    }
    return next;
  };
  const start = (each) => {
    if (starts.has(each) || starts.size > MOST_FLOW_FUNCTIONS) return starts.get(each) ?? [];
    starts.set(each, []); // So that a cycle in an edited dump ends.
    const count = each.entries.filter((entry) => entry.transformed).length;
    const note =
      count > 1 ? `guards choose among ${count} entries` : each.entries.length ? "" : "never compiled";
    const next = [...each.entries].reverse().flatMap(enter);
    starts.set(
      each,
      step({ label: each.label, note, kind: "value", href: href("function", { id: each.id }) }, next),
    );
    return starts.get(each);
  };
  start(root);
  const tree = { children: boxes, leaves: boxes, open: true };
  for (const box of boxes) box.parent = tree;
  return tree;
}

function stageLinks(part, entry) {
  const open = (text, show) => h("a.button", { href: href("panes", { entry: entry.id, show }) }, text);
  const documents = documentsOf(part, entry);
  const drawn = documents.find((each) => each.drawable);
  return h(
    "div.buttons",
    open("Stages", ""),
    drawn && open("Picture", `source,${drawn.key}${AS_PICTURE}`),
    entry.transformed?.file && open("Transformed code", "source,transformed"),
    entry.guard_count > 0 &&
      h("a.button", { href: href("guards", { entry: entry.id }) }, counted(entry.guard_count, "guard")),
    entry.graphs.map(
      ({ name, passes_run }) => passes_run > 0 && h("a.button", { href: href("passes", { graph: name }) }, "Passes"),
    ),
    entry.symbols.length > 0 &&
      h("a.button", { href: href("symbols", { entry: entry.id }) }, counted(entry.symbols.length, "symbol")),
  );
}

/** How far the entry's transformed code can be trusted, with the ways to check it. */
function verdict(entry) {
  const code = entry.transformed;
  if (!code?.file || !code.verdict) return undefined;
  const beside = (text, key) => link(text, "panes", { entry: entry.id, show: `transformed,${key}` });
  const bytecode = beside("bytecode", "new_bytecode");
  return isProven(code)
    ? ["proven to do what the ", bytecode, " does; see also the ", beside("literal text", "literal")]
    : ["a literal reading of the ", bytecode, `, since the readable text is ${clip(code.verdict, 400)}`];
}

function entryCard(part, entry) {
  const failures = entry.recompile?.failures ?? [];
  const skip = part.recording.skips.find((each) => each.compilation === entry.id);
  const error = part.recording.errors.find((each) => each.compilation === entry.id);
  const unfinished = part.recording.in_progress.includes(entry.id);
  return card(
    error ? "bad" : "",
    entry.label,
    [
      entry.total && duration(entry.total),
      entry.graphs[0]?.backend,
      entry.before_capture && "compiled before capture",
      unfinished && "unfinished",
    ],
    facts(
      [
        "Made because",
        failures.map((failure, i) => [h("div", entry.recompile.causes[i]), guardLink(part, failure)]),
      ],
      ["Limit", entry.recompile?.hit_limit && `${entry.recompile.limit} was hit, so nothing was compiled`],
      [
        "Breaks at",
        entry.breaks.map((found) =>
          h("div", found.location && placeLink(part, found.location, { entry: entry.id }), ` ${found.cause}`),
        ),
      ],
      [
        "Resumes in",
        joined(
          part.resumes(entry).map((next) => link(next.label, "function", { id: next.id })),
          ", ",
        ),
      ],
      ["Called as", entry.called !== entry.owner.called && entry.called],
      ["Its code is", verdict(entry)],
      ["Skipped", skip && clip(skip.reason, 400)],
      ["Error", error && clip(`${error.type}: ${error.message}`, 400)],
      ["Not recorded", entry.graphs.flatMap((graph) => graph.unseen).join("; ")],
    ),
    stageLinks(part, entry),
  );
}

export function functionView(_run, part, route) {
  const shown = part.functions.get(route.id ?? "");
  if (!shown) return h("p.notice", "This dump has no such function.");
  const origin = part.functions.get(shown.resume_of);
  const picture = new Picture(flowTree(part, shown), "Control flow", () => {});
  picture.element.classList.add("flow");
  picture.element.style.height = `${picture.root.height + 44}px`;
  queueMicrotask(() => picture.fit(0.7));
  const none = h(
    "p.notice",
    "Dynamo never compiled this function: it was not called, or had nothing to compile.",
  );
  const entries = section(
    "Cache entries",
    shown.entries.length ? paged(shown.entries, (entry) => entryCard(part, entry), 30) : none,
  );
  const flow = section("Control flow", picture.element);
  return h(
    "div.page",
    h("h1", shown.label),
    shown.location && quote(part, shown.location, { entry: shown.entries[0]?.id }),
    facts(
      ["Continues", origin && [link(origin.label, "function", { id: origin.id }), " after a graph break"]],
      ["As one file", shown.full_code && link(shown.full_code, "file", { path: shown.full_code })],
    ),
    picture.root.width > NARROW_FLOW ? [flow, entries] : h("div.columns", entries, flow),
  );
}
