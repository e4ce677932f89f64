// The overview's sections on wrong numbers and on speed.
import { documentsOf } from "./documents.js";
import { fold, h, joined, paged } from "./dom.js";
import { placeKey } from "./run.js";
import { counted, duration, grouped, rankName, unique } from "./util.js";
import { bar, card, facts, link, placeLink, quote, section, table } from "./widgets.js";

const FIRST_WRONG = new Map([
  ["eager", "Your program, in eager mode too"],
  ["captured", "Dynamo's capture"],
  ["guards", "A cache entry whose guards miss a change"],
  ["aot", "AOTAutograd's graph"],
  ["inductor", "Inductor's kernels"],
  ["backend", "The backend"],
]);
const FIRST_FINDINGS = 3; // One bad number makes more, and the rest of the overview must stay within reach.

/** A kernel's name, as a link to the panes with that kernel selected. */
function kernelLink(part, graphName, direction, name, where) {
  const graph = part.graphs.get(graphName);
  const entry = part.compilations.get(graph?.compilation);
  const kernel = graph?.kernels.find((each) => each.direction === direction && each.name === name);
  const content = kernel && documentsOf(part, entry).find((each) => each.kernels?.includes(kernel));
  if (!content) return h("code", name);
  const row = content.rows().findIndex((each) => each.kernels.includes(kernel)) + 1;
  return link(h("code", name), "panes", {
    entry: entry.id,
    show: `source,${content.key}`,
    at: `${content.key}:${row}`,
    ...where,
  });
}

function findingCard(part, finding, ...more) {
  const where = { rank: part.label };
  const at = { ...where, entry: part.graphs.get(finding.graph)?.compilation };
  const kernels = finding.kernels.map((name) =>
    kernelLink(part, finding.graph, finding.direction, name, where),
  );
  return card(
    finding.lesser ? "" : "bad",
    finding.message || finding.kind,
    [
      finding.direction,
      finding.call && `call ${finding.call}`,
      finding.count > 1 && `seen ${finding.count} times`,
      rankName(part.label),
    ],
    finding.locations.slice(0, 5).map((location) => quote(part, location, at)),
    facts(
      [
        "From",
        finding.stack.length > 1 &&
          joined(
            finding.stack.map((location) => placeLink(part, location, at)),
            " › ",
          ),
      ],
      ["Starts in", FIRST_WRONG.get(finding.stage) ?? finding.stage],
      ["First wrong after", finding.transform],
      ["Graph", at.entry ? link(finding.graph, "panes", at) : finding.graph],
      ["Operators", finding.operators.join(", ")],
      ["Kernels", paged(kernels, (kernel) => h("div", kernel), 4)],
      ["Inputs", finding.inputs.map((input) => h("div", h("code", input)))],
      ["Details", finding.details.map((sentence) => h("div", sentence))],
      [
        "Reproduce",
        finding.reproducer && link(finding.reproducer, "file", { path: finding.reproducer, ...where }),
      ],
    ),
    more,
  );
}

/** The findings of some ranks as [label, finding], with those together that say the same of one line. */
export function alikeFindings(run, labels, list = "findings") {
  const findings = run.parts
    .filter(({ label }) => labels.includes(label))
    .flatMap(({ label, recording }) => recording[list].map((finding) => [label, finding]));
  const key = ([, { message, direction, stage, locations }]) =>
    [message, direction, stage, locations.slice(0, 1).map(placeKey)].join("\n");
  return [...grouped(findings, key).values()];
}

export function numericsSection(run, groups, title = "Wrong numbers") {
  const one = ([label, finding], ...more) => findingCard(run.part(label), finding, ...more);
  const show = ([first, ...others]) =>
    one(
      first,
      others.length > 0 &&
        fold(`The same in ${counted(others.length, "more graph")}`, () => paged(others, (each) => one(each), 10)),
    );
  const rest = groups.slice(FIRST_FINDINGS);
  return section(
    title,
    groups.slice(0, FIRST_FINDINGS).map(show),
    rest.length > 0 && fold(counted(rest.length, "more finding"), () => paged(rest, show, 30)),
  );
}

function graphLink(part, { graph, direction }) {
  const entry = part.compilations.get(part.graphs.get(graph)?.compilation);
  return [`${graph}, ${direction}`, entry && h("div.small", link(entry.name, "panes", { entry: entry.id }))];
}

function timings({ eager, compiled }) {
  const cell = (timing) =>
    timing && [
      duration(timing.median),
      h("div.dim.small", `${duration(timing.low)} to ${duration(timing.high)}`),
    ];
  return [
    cell(eager),
    cell(compiled),
    eager && compiled?.median > 0 && h("b", `${(eager.median / compiled.median).toFixed(2)}×`),
  ];
}

function kernelTimes(part, { graph, direction, kernels }, open) {
  const entry = part.graphs.get(graph)?.compilation;
  const row = (time) => [
    [kernelLink(part, graph, direction, time.kernel), time.calls > 1 && ` ×${time.calls}`],
    h("span.timed", h("span.track", bar(time.share)), h("span.amount", `${(time.share * 100).toFixed(1)}%`)),
    duration(time.seconds),
    joined(
      time.locations.slice(0, 4).map((location) => placeLink(part, location, { entry })),
      " ",
    ),
  ];
  const content = () => h("div.scroll", table(["Kernel", "Share", "Time", "Source"], kernels.map(row)));
  return kernels.length > 0 && fold(`Kernels of ${graph}, ${direction}`, content, open);
}

export function speedSection(part) {
  const { benchmarks, call_benchmarks: calls } = part.recording;
  const rows = [
    ...calls.map((call) => [
      `A whole call of ${call.function}`,
      ...timings(call),
      call.guard_seconds !== null && `${duration(call.guard_seconds)} in guards`,
    ]),
    ...benchmarks.map((each) => [graphLink(part, each), ...timings(each), each.error]),
  ];
  return section(
    "Speed",
    table(["Median and quartiles", "Eager", "Compiled", "Speed-up", ""], rows),
    unique(benchmarks.map((each) => each.method)).map((method) => h("p.dim.small", method)),
    benchmarks.map((each, i) => kernelTimes(part, each, i < 2)),
  );
}
