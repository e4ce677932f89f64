// The passes that changed a graph, and what the chosen one did, side by side.
import { h, joined, paged } from "./dom.js";
import { href } from "./router.js";
import { placeKey, wording } from "./run.js";
import { coloured } from "./syntax.js";
import { counted, grouped } from "./util.js";
import { breadcrumbs, facts, link, placeLink, quote } from "./widgets.js";

const ROWS_AT_ONCE = 400;

function tally(rows) {
  const count = (...changes) => rows.filter(([change]) => changes.includes(change)).length;
  const [removed, added] = [count("removed", "rewritten"), count("added", "rewritten")];
  if (!removed && !added) return h("small.dim", count("rewired") ? "rewires" : "reorders");
  return h(
    "small",
    removed > 0 && h("span.removed", `−${removed}`),
    added > 0 && h("span.added", ` +${added}`),
  );
}

function passList(graph, passes, chosen) {
  const phase = ({ phase, direction }) =>
    [wording.phases.get(phase) ?? phase, direction].filter(Boolean).join(", ");
  const item = (each) =>
    h(
      `a.${each.name ? "" : "dim"}`,
      {
        href: href("passes", { graph: graph.name, pass: passes.indexOf(each) }),
        "aria-current": each === chosen && "page",
        title: each.title,
      },
      h("span", each.name || "between passes", each.slot && h("span.tag", "yours")),
      tally(each.rows),
    );
  const groups = [...grouped(passes, phase)].map(([title, members]) => [h("h2", title), members.map(item)]);
  return h("nav.pass-list", { "aria-label": "Passes" }, groups);
}

function diffRows(part, entry, rows) {
  let last;
  return paged(
    rows,
    ([change, old, text, location]) => {
      if (change === "gap" || change === "subgraph") {
        last = undefined;
        return h("div.diff-gap", change === "gap" ? "⋯" : `In the subgraph ${old}`);
      }
      const isNewPlace = location && change && placeKey(location) !== last;
      if (isNewPlace) last = placeKey(location);
      const side = (kind, code) => h(`code.${change && code ? kind : ""}`, coloured(code));
      return h(
        `div.diff-row.${change}`,
        isNewPlace && quote(part, location, { entry: entry?.id }),
        side("old", old),
        side("new", change ? text : old),
      );
    },
    ROWS_AT_ONCE,
  );
}

export function passesView(_run, part, route) {
  const graph = part.graphs.get(route.graph ?? "");
  if (!graph?.passes_run)
    return h("p.notice", "This dump has no passes of that graph. Record them with --passes.");
  const entry = part.compilations.get(graph.compilation);
  const passes = part.bulk(graph.passes);
  const chosen = passes[Number(route.pass)] ?? passes.find((each) => each.slot) ?? passes[0];
  const patterns = Object.entries(chosen?.patterns ?? {}).map(([name, count]) =>
    h("code", count > 1 ? `${name} ×${count}` : name),
  );
  const shown =
    chosen &&
    h(
      "section.pass",
      h("h2.stage", chosen.title),
      facts(
        ["Defined at", chosen.location && placeLink(part, chosen.location, { entry: entry.id })],
        ["Patterns", joined(patterns, ", ")],
      ),
      h(
        "div.diff",
        h("div.diff-row.dim", h("span", "Before"), h("span", "After")),
        diffRows(part, entry, chosen.rows),
      ),
    );
  return h(
    "div.page.wide",
    breadcrumbs(entry, link(graph.name, "panes", { entry: entry.id }), "Passes"),
    h("p.dim", `${counted(graph.passes_run, "pass", "passes")} ran. Only changes are listed.`),
    h("div.passes", passList(graph, passes, chosen), shown),
  );
}
