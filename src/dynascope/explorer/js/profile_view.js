// Where the time of each compiled function goes, and its latest step as a timeline.
import { h, paged } from "./dom.js";
import { amend } from "./router.js";
import { exportButton } from "./timeline_view.js";
import { duration, rankName, sum } from "./util.js";
import { bar, link, placeLink, quote, section, table } from "./widgets.js";

const ROW_PIXELS = 22;
const NARROWEST_SHARE = 0.0005;
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const colour = (kind) => `cost-${kind.replace(/\W/g, "")}`;

/** Tints a line of source by its share of the measured time. */
export function shade(line, share) {
  if (!(share >= 0.001)) return;
  line.classList.add("hot");
  line.style.setProperty("--heat", `${Math.round(8 + 52 * Math.sqrt(share))}%`);
  line.prepend(h("span.heat", percent(share)));
}

function costRow(part, owner, cost) {
  return h(
    "div.cost",
    h("span.amount", h("b", percent(cost.share)), ` ${duration(cost.seconds / Math.max(owner.calls, 1))}`),
    h("span.track", bar(cost.share, colour(cost.kind))),
    h(
      "div",
      cost.what,
      cost.lines > 1 && ` (${cost.lines} lines)`,
      cost.place && quote(part, cost.place, { rank: part.label }),
    ),
  );
}

export function profileSummary(run, { profile: [first] }) {
  if (!first) return undefined;
  const part = run.part(first.rank);
  return section(
    first.headline,
    h("p.dim", `${first.scope}. `, link("The whole profile", "profile", { rank: first.rank })),
    first.parts.slice(0, 4).map((cost) => costRow(part, first, cost)),
    first.kernels
      .slice(0, 2)
      .map((cost) => costRow(part, first, { ...cost, what: `of the graphs, ${cost.what}` })),
  );
}

/** Three rows: the call and its backward pass, their parts, and the graphs' kernels. */
function nest(name, segments) {
  const spans = [];
  const last = [];
  for (const [start, seconds, kind, what, kernel, location, isBackward] of segments) {
    const rows = [
      { name: isBackward ? "backward" : name, kind: "call" },
      { name: what, kind, location },
      kernel && { name: kernel, kind: "kernel", isApart: true },
    ];
    for (const [depth, row] of rows.filter(Boolean).entries()) {
      const open = last[depth];
      const goesOn = open?.name === row.name && !row.isApart && (depth === 0 || open.start >= last[0].start);
      if (goesOn) open.seconds = start + seconds - open.start;
      else {
        last[depth] = { ...row, start, seconds, depth };
        spans.push(last[depth]);
      }
    }
  }
  return spans;
}

function chart(spans, chosen, choose) {
  const from = chosen?.start ?? 0;
  const width = chosen?.seconds || Math.max(...spans.filter((s) => !s.depth).map((s) => s.start + s.seconds));
  const share = (seconds) => `${(100 * Math.min(Math.max(seconds / width, 0), 1)).toFixed(3)}%`;
  const bars = [...spans.entries()].map(([index, span]) => {
    const visible = Math.min(span.start + span.seconds, from + width) - Math.max(span.start, from);
    const style = `left: ${share(span.start - from)}; width: ${share(visible)}; top: ${span.depth * ROW_PIXELS}px`;
    const attributes = {
      style,
      title: `${span.name}, ${duration(span.seconds)}`,
      onclick: () => choose(index),
    };
    return visible >= width * NARROWEST_SHARE && h(`button.bar.${colour(span.kind)}`, attributes, span.name);
  });
  return h("div.timeline", { style: `height: ${3 * ROW_PIXELS}px` }, bars);
}

function traceEvents(spans) {
  return spans.map(({ name, start, seconds, location }) => ({
    name,
    ph: "X",
    ts: start * 1e6,
    dur: seconds * 1e6,
    pid: 0,
    tid: 0,
    args: location ? { line: `${location.file}:${location.line}` } : {},
  }));
}

function step(part, cost, number, route) {
  const spans = nest(cost.function, part.bulk(part.steps)[number] ?? []);
  if (!spans.length) return undefined;
  const chosen = route.step === String(number) ? spans[Number(route.span)] : undefined;
  const whole = sum(spans.filter((span) => !span.depth).map((span) => span.seconds));
  return [
    h("h3", "The latest step ", h("small.dim", duration(whole))),
    chart(spans, chosen, (span) => amend({ step: String(number), span: String(span) })),
    h(
      "p.dim",
      chosen
        ? [
            `${chosen.name}, ${duration(chosen.seconds)} `,
            chosen.location && placeLink(part, chosen.location),
            " ",
            link("Zoom out", "profile"),
          ]
        : "Click a bar to zoom in.",
      " ",
      exportButton(() => traceEvents(spans), "step"),
    ),
  ];
}

export function profileView(_run, part, route) {
  const { profile } = part.diagnosis;
  if (!profile.length) return h("p.notice", "This dump has no profile. Record one with --profile.");
  const entry = ({ compilation, runs }) => [
    link(part.compilations.get(compilation).name, "panes", { entry: compilation }),
    String(runs),
  ];
  const show = (cost, number) =>
    section(
      cost.headline,
      h(
        "p.dim",
        [cost.scope, ...cost.notes].map((text) => h("div", text)),
      ),
      step(part, cost, number, route),
      h("h3", "Its parts, in one call"),
      paged(cost.parts, (each) => costRow(part, cost, each), 10),
      cost.kernels.length > 0 && [
        h("h3", "The graphs' kernels"),
        paged(cost.kernels, (each) => costRow(part, cost, each), 10),
      ],
      table(["Cache entry", "Times taken"], cost.entries.map(entry)),
    );
  return h("div.page", h("h1", "Profile ", h("small.dim", rankName(part.label))), profile.map(show));
}
