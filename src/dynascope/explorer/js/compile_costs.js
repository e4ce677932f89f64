// The overview's sections on CUDA graphs, on what made compiling slow, and on torch's caches.
import { fold, h, paged } from "./dom.js";
import { counted } from "./util.js";
import { card, facts, placeLink, prose, quote, section, table } from "./widgets.js";

export function compileSections(part, { compiling, caches, cuda_graphs }) {
  const isStep = ({ kind }) => kind === "pass" || kind === "kernel";
  const cause = ({ text, place, remedy }) =>
    card("", text, [], place && quote(part, place), facts(["Fix", prose(remedy)]));
  const steps = compiling.filter(isStep);
  const step = ({ text, place }) => h("p.skip", `${text} `, place && placeLink(part, place));
  const lookup = (each) => [
    [each.function, " ", each.place && placeLink(part, each.place)],
    each.outcomes.join(", ") || each.outcome,
    [...each.reasons, ...each.changes.map((change) => `Since the last run, ${change}`)].map((text) =>
      h("div", text),
    ),
  ];
  return [
    section("CUDA graphs", paged(cuda_graphs, cause, 4)),
    section(
      "What compiling spends its time on",
      paged(
        compiling.filter((each) => !isStep(each)),
        cause,
        4,
      ),
      steps.length > 0 && fold(`The ${counted(steps.length, "slowest step")}`, () => steps.map(step)),
    ),
    section("torch's caches", table(["Function", "Outcome", "Why"], caches.map(lookup))),
  ];
}
