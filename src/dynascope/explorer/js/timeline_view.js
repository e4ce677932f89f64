// When each phase of compilation ran, as nested bars, and the same as a file for Perfetto.
import { h, setChildren } from "./dom.js";
import { amend } from "./router.js";
import { duration, grouped, largest, rankName, sum } from "./util.js";
import { facts, link, section, table } from "./widgets.js";

const ROW_PIXELS = 22;
const NARROWEST_SHARE = 0.001; // A shorter bar is drawn once the view is zoomed in on it.
const GAP_SHARE = 0.01; // Of all compile time: the most that a pause between compilations takes up.
const MOST_PHASES = 15;
const CLOCK_SLACK = 2e-6;
const STAGES = [
  [/^(dynamo|entire_frame_compile)$/, "dynamo"],
  [/^compile_fx.*bw|backward/, "backward"],
  [/^backend_compile$/, "backend"],
  [/^(create_aot_dispatcher_function|aot_)/, "aot_autograd"],
  [/^(inductor_compile|compile_fx.*|fx_codegen_and_compile)$/, "inductor"],
  [/^(code_gen|GraphLowering\.compile_to_\w+)$/, "codegen"],
];

/** The spans in order, each with its depth, stage, own time, and place on an axis without long pauses. */
function nest(spans) {
  const sorted = spans.map((span) => ({ ...span, own: span.seconds }));
  sorted.sort((a, b) => a.start - b.start || b.seconds - a.seconds);
  const open = [];
  for (const span of sorted) {
    while (open.length && open.at(-1).start + open.at(-1).seconds < span.start + span.seconds - CLOCK_SLACK)
      open.pop();
    span.parent = open.at(-1);
    span.depth = open.length;
    const own = STAGES.find(([pattern]) => pattern.test(span.name))?.[1];
    span.stage = span.parent?.stage === "backward" ? "backward" : (own ?? span.parent?.stage ?? "backend");
    if (span.parent) span.parent.own -= span.seconds;
    if (span.seconds > 0) open.push(span);
  }
  const longestGap = GAP_SHARE * sum(sorted.filter((span) => !span.depth).map((span) => span.seconds));
  let [end, skipped] = [sorted[0].start, sorted[0].start];
  for (const span of sorted) {
    skipped += Math.max(span.start - end - longestGap, 0);
    span.left = span.start - skipped;
    end = Math.max(end, span.start + span.seconds);
  }
  return sorted;
}

function labelOf(part, span) {
  const entry = part.compilations.get(span.compilation);
  return entry && !span.depth ? `${entry.owner.label}: ${span.name}` : span.name;
}

function chart(part, spans, chosen) {
  const from = chosen?.left ?? 0;
  const width = chosen?.seconds || largest(spans.map((span) => span.left + span.seconds)) || 1;
  const percent = (seconds) => `${(100 * Math.min(Math.max(seconds / width, 0), 1)).toFixed(3)}%`;
  const shown = [...spans.entries()].filter(
    ([, span]) =>
      span.seconds >= width * NARROWEST_SHARE && span.left < from + width && span.left + span.seconds > from,
  );
  const bars = shown.map(([index, span]) => {
    const visible = Math.min(span.left + span.seconds, from + width) - Math.max(span.left, from);
    const style = `left: ${percent(span.left - from)}; width: ${percent(visible)}; top: ${span.depth * ROW_PIXELS}px`;
    const title = `${labelOf(part, span)}, ${duration(span.seconds)}`;
    const onclick = () => amend({ span: index });
    const attributes = { style, title, onclick, "aria-pressed": String(span === chosen) };
    return h(`button.bar.time-${span.stage}`, attributes, labelOf(part, span));
  });
  const rows = largest(shown.map(([, span]) => span.depth)) + 1;
  return h("div.timeline", { style: `height: ${rows * ROW_PIXELS}px` }, bars);
}

function isWithin(span, outer) {
  for (let above = span; above; above = above.parent) if (above === outer) return true;
  return false;
}

function costliest(spans) {
  const phases = [...grouped(spans, (span) => span.name)].map(([name, alike]) => ({
    name,
    count: alike.length,
    own: sum(alike.map((span) => Math.max(span.own, 0))),
  }));
  phases.sort((a, b) => b.own - a.own);
  const rows = phases.filter((phase) => phase.own > 0).slice(0, MOST_PHASES);
  return table(
    ["Phase", "Times", "Time outside its inner phases"],
    rows.map(({ name, count, own }) => [name, String(count), duration(own)]),
  );
}

/** Every rank's spans in the Trace Event format, on their true clocks. */
function traceEvents(run) {
  return run.labels.flatMap((label, pid) => {
    const part = run.part(label);
    const events = part.bulk(part.spans).map(({ name, start, seconds, compilation, details }) => ({
      name,
      ...(seconds > 0 ? { ph: "X", dur: Math.round(seconds * 1e6) } : { ph: "i", s: "t" }),
      ts: Math.round(start * 1e6),
      pid,
      tid: 0,
      args: { ...details, compilation, function: part.compilations.get(compilation)?.owner.label },
    }));
    return [{ name: "process_name", ph: "M", pid, args: { name: rankName(label) || run.title } }, ...events];
  });
}

export function exportButton(makeEvents, name) {
  const onclick = () => {
    const file = new Blob([JSON.stringify({ traceEvents: makeEvents() })], { type: "application/json" });
    h("a", { href: URL.createObjectURL(file), download: `${name}.perfetto.json` }).click();
  };
  return h("button", { onclick, title: "Saves a file that ui.perfetto.dev opens" }, "Export for Perfetto");
}

export function timelineView(run, part, route) {
  const page = h("div.page");
  const recorded = part.bulk(part.spans);
  if (!recorded.length)
    return setChildren(page, h("h1", "Timeline"), h("p.notice", "This dump has no times."));
  const spans = nest(recorded);
  const chosen = /^\d+$/.test(route.span ?? "") ? spans[Number(route.span)] : undefined;
  const entry = part.compilations.get(chosen?.compilation);
  const inView = chosen ? spans.filter((span) => isWithin(span, chosen)) : spans;
  const moments = inView.filter((span) => chosen && !span.seconds).map((span) => span.name);
  return setChildren(
    page,
    h("h1", chosen ? [link("Timeline", "timeline"), h("span.dim", " › "), chosen.name] : "Timeline"),
    h(
      "p.dim",
      "Click a bar to zoom in. Pauses between compilations are shortened. ",
      exportButton(() => traceEvents(run), "compilation"),
    ),
    chart(part, spans, chosen),
    chosen &&
      facts(
        ["Took", duration(chosen.seconds)],
        ["Began", `${duration(chosen.start - spans[0].start)} after the first compilation`],
        ["For", entry && link(entry.name, "panes", { entry: entry.id })],
        ["Events", [...new Set(moments)].join(", ")],
        ...Object.entries(chosen.details),
      ),
    section("Where the time went", costliest(inView)),
  );
}
