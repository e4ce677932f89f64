// The first view: what `dynascope why` says, with links into the stages.
import { compileSections } from "./compile_costs.js";
import { fold, h, joined, paged } from "./dom.js";
import { profileSummary } from "./profile_view.js";
import { href } from "./router.js";
import { alikeFindings, numericsSection, speedSection } from "./measurements.js";
import { wording } from "./run.js";
import { clip, counted, duration, largest, rankName, sum, unique } from "./util.js";
import { card, facts, link, placeLink, prose, quote, section, table, timeBar, timeChart } from "./widgets.js";

export function overview(run, part, route) {
  const merged = run.merged && !route.rank;
  const diagnosis = merged ? run.merged : part.diagnosis;
  const cards = (items, show) =>
    paged(
      items,
      (item) => {
        // In the merged view, a finding leads to the first rank that has it.
        const rank = item.ranks[0] ?? route.rank;
        const only =
          item.ranks.length < diagnosis.ranks.length &&
          `only ${clip(item.ranks.map(rankName).join(", "), 80)}`;
        return show(run.part(rank), item, { rank }, only);
      },
      30,
    );
  const notices = (sentences, kind) => sentences.map((sentence) => h(`p.notice.${kind}`, sentence));
  const { torch_version: torch, python_version: python } = part.recording;
  const setting = [
    torch && `torch ${torch}`,
    python && `Python ${python}`,
    merged ? counted(run.labels.length, "rank") : rankName(part.label),
  ];
  const unraised = diagnosis.breaks.filter((group) => !group.is_error);
  const findings = alikeFindings(run, merged ? run.labels : [part.label]);
  return h(
    "div.page",
    h("h1", "Overview ", h("small.dim", joined(setting, " · "))),
    totals(diagnosis, findings.length),
    notices([diagnosis.not_compared, ...diagnosis.problems].filter(Boolean), "bad"),
    notices(diagnosis.notes, ""),
    section("Exceptions at run time", cards(diagnosis.exceptions, errorCard)),
    section("Compiler errors", cards(diagnosis.errors, errorCard)),
    merged && section("Ranks", rankDifferences(run)),
    numericsSection(run, findings),
    profileSummary(run, diagnosis),
    h(
      "div.columns",
      section(
        merged ? `Compiled functions on ${rankName(part.label)}` : "Compiled functions",
        functionTable(part),
      ),
      section(
        merged ? "Compile time on the slowest rank" : "Compile time by stage",
        timeChart(diagnosis.seconds),
      ),
    ),
    section("Graph breaks", cards(unraised, breakCard)),
    section("Recompiles", cards(diagnosis.recompiles, recompileCard)),
    numericsSection(
      run,
      alikeFindings(run, merged ? run.labels : [part.label], "lesser_findings"),
      "Lesser differences from eager",
    ),
    compileSections(part, diagnosis),
    speedSection(part),
    section("Skipped frames, which run eagerly", skips(run, diagnosis.skips, cards)),
  );
}

function totals({ totals: { functions, graphs, breaks, recompiles, seconds }, unseen }, findings) {
  const tile = (count, noun, warn) =>
    h(`div.tile.${warn && count ? "warn" : ""}`, h("b", String(count)), count === 1 ? noun : `${noun}s`);
  if (!functions && !graphs && unseen.length)
    return h("p.notice", "Compiled code ran unseen; no compiling was recorded.");
  if (!functions && !graphs)
    return h("p.notice", "Nothing was compiled. Call the compiled function while dynascope captures.");
  return h(
    "div.tiles",
    tile(functions, "function"),
    tile(graphs, "graph"),
    tile(breaks, "graph break", true),
    tile(recompiles, "recompile", true),
    findings > 0 && tile(findings, "wrong number", true),
    seconds > 0 && h("div.tile", h("b", duration(seconds)), "compile time"),
  );
}

function functionTable(part) {
  const families = part.roots().map((root) => [root, part.family(root).flatMap((each) => each.entries)]);
  const longest = largest(families.map(([, entries]) => sum(entries.map((entry) => entry.total))));
  const graphCount = (entries) => sum(entries.map((entry) => entry.graphs.length));
  // Decorators and helpers that made no graph come last, however early they ran.
  families.sort(([, a], [, b]) => Boolean(graphCount(b)) - Boolean(graphCount(a)));
  const rows = families.map(([root, entries]) => {
    const first = entries.find((entry) => entry.graphs.length) ?? entries[0];
    return [
      [
        link(root.label, "function", { id: root.id }),
        root.location && h("div.dim.small", part.placeName(root.location)),
      ],
      String(root.entries.filter((entry) => entry.transformed).length),
      String(graphCount(entries)),
      timeBar(entries, longest),
      h("a.button", { href: href("panes", { entry: first.id }) }, "Stages"),
    ];
  });
  return (
    rows.length > 0 && h("div.scroll", table(["Function", "Entries", "Graphs", "Compile time", ""], rows))
  );
}

/** What breaks and errors both have to show. */
function evidence(part, item, where, ...more) {
  const isInsideShown = item.facts.some(({ place }) => place?.file === item.inside?.file);
  const isTorchs = /^https:\/\/[\w-]*pytorch[\w-]*\.github\.io\/compile-graph-break-site\//.test(item.link);
  return facts(
    ...item.facts.map(({ label, text, place }) => [
      label.charAt(0).toUpperCase() + label.slice(1),
      [place && quote(part, place, where), text],
    ]),
    ["Inside", item.inside && !isInsideShown && quote(part, item.inside, where)],
    [
      "From",
      joined(
        item.path.map((place) => placeLink(part, place, where)),
        " › ",
      ),
    ],
    ...more,
    ["Fix", prose(item.remedy)],
    ["See", isTorchs && !item.normal && h("a", { href: item.link, rel: "noreferrer" }, "torch's page on it")],
  );
}

function breakCard(part, group, where, only) {
  const outcome = wording.effects.get(group.effect);
  const effect = outcome && (wording.obstacles.get(group.obstacle) ?? "") + outcome;
  return card(
    effect || group.costs.length ? "bad" : group.normal ? "" : "warn",
    group.cause,
    [group.share, effect, group.count > 1 && `met ${group.count} times`, only],
    group.place && quote(part, group.place, where),
    evidence(
      part,
      group,
      where,
      ["Cost", group.costs.join("; ")],
      ["Normal", group.normal && `${group.explanation}; no fix is needed`],
    ),
    group.detail && fold("What torch said", () => h("pre", `${group.reason}\n${group.detail}`)),
  );
}

/** The guard that failed, as a link to its place among its entry's guards. */
export function guardLink(part, { entry, guard }, where) {
  const text = h("code", clip(guard.replace(/^(check_tensor\(.*, )DispatchKeySet\([^)]*\), /, "$1"), 240));
  if (!part.compilations.has(entry)) return text;
  return h("a.guard-link", { href: href("guards", { entry, guard: guard.slice(0, 500), ...where }) }, text);
}

function recompileCard(part, group, where, only) {
  const made = unique(group.compilations)
    .map((id) => part.compilations.get(id))
    .filter((entry) => entry?.transformed);
  return card(
    group.hit_limit ? "bad" : group.normal ? "" : "warn",
    group.cause,
    [
      group.hit_limit && `hit the recompile limit, ${group.raised ? "which raised" : "now eager"}`,
      counted(group.count, "recompile"),
      group.seconds && duration(group.seconds),
      group.share,
      only,
    ],
    group.place && quote(part, group.place, where),
    facts(
      ["Guard", guardLink(part, group, where)],
      ["Also", group.other_changes.join("; ")],
      [
        "Made",
        joined(
          made.slice(0, 12).map((entry) => link(entry.name, "panes", { entry: entry.id, ...where })),
          "; ",
        ),
      ],
      ["Called at", group.caller && placeLink(part, group.caller, where)],
      ["Limit", group.limits.join("; ")],
      [group.normal ? "Normal" : "Why", group.explanation],
      ["Fix", prose(group.remedy)],
    ),
  );
}

function errorCard(part, error, where, only) {
  return card(
    "bad",
    clip(error.cause, 1000),
    [...error.tags, only],
    error.place && quote(part, error.place, where),
    evidence(part, error, where, [
      "Graph",
      part.texts.has(error.graph_file) && link(error.graph_file, "file", { path: error.graph_file, ...where }),
    ]),
    error.message && fold("What torch said", () => h("pre", error.message)),
    error.traceback && fold("Traceback", () => h("pre", error.traceback)),
  );
}

function skips(run, all, cards) {
  const show = (part, skip, where, only) =>
    h(
      "p.skip",
      h("b", skip.function),
      " ",
      skip.place && placeLink(part, skip.place, where),
      ` ${clip(skip.reason, 400)}`,
      skip.share && h("span.tag", skip.share),
      only && h("span.tag", only),
    );
  const isHarmless = (skip) => run.harmless_skips.includes(skip.kind);
  const harmless = all.filter(isHarmless);
  return [
    cards(
      all.filter((skip) => !isHarmless(skip)),
      show,
    ),
    harmless.length > 0 &&
      fold(`${counted(harmless.length, "frame")} with no tensor operations to compile`, () =>
        cards(harmless, show),
      ),
  ];
}

function rankDifferences(run) {
  if (!run.rank_differences.length) return h("p", "All compiled the same.");
  return run.rank_differences.map(({ title, rank, text }) =>
    card("bad", title, [], h("pre", text), link(`Show ${rankName(rank)}`, "overview", { rank })),
  );
}
