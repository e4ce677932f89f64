// Starts the page: loads the run, wires the header and the keys, and shows the view of each address.
import { byId, h, setChildren } from "./dom.js";
import { filesView, fileView } from "./files_view.js";
import { functionView } from "./function_view.js";
import { guardsView } from "./guards_view.js";
import { memoryView } from "./memory_view.js";
import { overview } from "./overview.js";
import { PanesView } from "./panes_view.js";
import { passesView } from "./passes_view.js";
import { profileView } from "./profile_view.js";
import { currentRoute, embedded, go, href, startRouter, stepHistory } from "./router.js";
import { loadRun } from "./run.js";
import { searchView } from "./search_view.js";
import { symbolsView } from "./symbols_view.js";
import { timelineView } from "./timeline_view.js";
import { Tree } from "./tree.js";
import { rankName } from "./util.js";

const VIEWS = new Map(
  Object.entries({
    overview,
    function: functionView,
    guards: guardsView,
    symbols: symbolsView,
    passes: passesView,
    profile: profileView,
    memory: memoryView,
    search: searchView,
    timeline: timelineView,
    files: filesView,
    file: fileView,
  }),
);
const THEME_KEY = "dynascope-theme";
const TYPING_PAUSE_MS = 150;

/** Runs `use(localStorage)` where there is one: a notebook's frame and some private windows have none. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

function setUpTheme() {
  const root = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? preferred;
  byId("toggle-theme").onclick = () => {
    root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
    withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
  };
}

function setUpHeader(run) {
  document.title = `${run.title} · dynascope`;
  byId("title").textContent = run.title;
  byId("toggle-tree").onclick = () => document.body.classList.toggle("no-tree");
  byId("show-keys").onclick = () => byId("keys").showModal();
  byId("hide-keys").onclick = () => byId("keys").close();
  byId("history").hidden = !embedded;
  byId("back").onclick = () => stepHistory(-1);
  byId("forward").onclick = () => stepHistory(1);

  const rank = byId("rank");
  rank.hidden = !run.merged;
  setChildren(
    rank,
    h("option", { value: "" }, "All ranks"),
    run.labels.map((label) => h("option", { value: label }, rankName(label))),
  );
  rank.onchange = () =>
    go(
      rank.value
        ? href(currentRoute().view, { ...currentRoute(), rank: rank.value })
        : href("overview", { rank: "" }),
    );

  const search = byId("search");
  let pending;
  const find = () => {
    clearTimeout(pending);
    go(href("search", { q: search.value }), { replace: currentRoute().view === "search" });
  };
  search.oninput = () => {
    clearTimeout(pending);
    pending = setTimeout(find, TYPING_PAUSE_MS);
  };
  search.onkeydown = (event) => {
    if (event.key === "Escape") byId("view").focus();
    if (event.key !== "Enter") return;
    event.preventDefault();
    find();
    byId("view").querySelector("a.hit")?.focus();
  };
}

function setUpKeys() {
  const keys = {
    "/": () => byId("search").select(),
    o: () => go(href("overview")),
    b: () => byId("toggle-tree").click(),
    t: () => byId("toggle-theme").click(),
    w: () => document.body.classList.toggle("nowrap"),
    "?": () => byId("keys").showModal(),
  };
  document.addEventListener("keydown", (event) => {
    if (
      !keys[event.key] ||
      event.ctrlKey ||
      event.metaKey ||
      event.altKey ||
      event.target.matches("input, select")
    )
      return;
    event.preventDefault();
    keys[event.key]();
  });
}

function showViews(run) {
  const [main, tree] = [byId("view"), new Tree(byId("tree"))];
  const scrolls = new Map();
  let [panes, address] = [];
  startRouter((route) => {
    const part = run.part(route.rank);
    const view = route.view === "panes" || VIEWS.has(route.view) ? route.view : "overview";
    scrolls.set(address, main.scrollTop);
    address = JSON.stringify(route);
    if (view === "panes") {
      if (panes?.part !== part || !panes.element.isConnected) {
        panes = new PanesView(part);
        setChildren(main, panes.element);
      }
      panes.update(route);
    } else {
      setChildren(main, VIEWS.get(view)(run, part, route));
      main.scrollTop = scrolls.get(address) ?? 0;
    }
    const current = {
      function: part.functions.get(route.id),
      guards: part.compilations.get(route.entry),
      symbols: part.compilations.get(route.entry),
      passes: part.compilations.get(part.graphs.get(route.graph)?.compilation),
      panes: panes?.entry,
    }[view];
    tree.show(part, current, { ...route, view });
    byId("rank").value = view === "overview" && !route.rank ? "" : part.label;
    byId("home").setAttribute("href", href("overview"));
    if (document.activeElement !== byId("search")) byId("search").value = route.q ?? "";
    if (document.activeElement === document.body && document.hasFocus())
      (view === "panes" ? panes : main).focus();
  });
}

setUpTheme();
try {
  const run = await loadRun(byId("recording").textContent);
  setUpHeader(run);
  setUpKeys();
  showViews(run);
} catch (error) {
  setChildren(
    byId("view"),
    h("p.notice.bad", `This page cannot be shown (${error}). Rebuild it with: dynascope report DIR`),
  );
  throw error;
}
