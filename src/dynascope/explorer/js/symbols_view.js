// A cache entry's symbolic sizes: where each came from, and each line that put a condition on it.
import { h, paged } from "./dom.js";
import { breadcrumbs, card, link, quote, table } from "./widgets.js";

const MAKERS = new Map([
  ["python", "Python needed the answer"],
  ["operator", "an operator needed it"],
  ["fake_kernel", "a fake kernel needed it"],
  ["backend", "the backend assumed it"],
]);

function symbolCard(part, entry, symbol) {
  const line = (location) => location && quote(part, location, { entry: entry.id });
  const conditions = symbol.conditions.map((condition, i) => [
    h("code", condition.text),
    symbol.pinned && i === symbol.conditions.length - 1
      ? h("b", `pinned: ${MAKERS.get(condition.made_by) ?? ""}`)
      : MAKERS.get(condition.made_by),
    line(condition.location),
  ]);
  const first = [h("code", `${symbol.name} = ${symbol.value}`), "first used", line(symbol.location)];
  return card(
    symbol.pinned ? "warn" : "",
    `${symbol.name} is ${symbol.sources.join(", ")}`,
    [
      symbol.pinned ? `pinned to ${symbol.pinned}` : "dynamic",
      symbol.sources.length > 1 && "shared, as these were equal",
    ],
    h("div.scroll", table(["Known", "Why", "Line"], [first, ...conditions])),
  );
}

export function symbolsView(_run, part, route) {
  const entry = part.compilations.get(route.entry ?? "");
  if (!entry) return h("p.notice", "This dump has no such cache entry.");
  const pinnedFirst = [...entry.symbols].sort((a, b) => Boolean(b.pinned) - Boolean(a.pinned));
  return h(
    "div.page",
    breadcrumbs(entry, link(entry.label, "panes", { entry: entry.id }), "Symbols"),
    h(
      "p.dim",
      "The sizes and numbers that this entry took to be dynamic. A call that breaks a condition recompiles, and a pinned symbol allows one value only.",
    ),
    paged(pinnedFirst, (symbol) => symbolCard(part, entry, symbol), 50),
  );
}
