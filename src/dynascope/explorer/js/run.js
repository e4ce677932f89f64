// The data that payload.py packed, indexed. Ids may dangle in a damaged dump, so lookups may fail.
import { cached, grouped, indexed, sum, unique } from "./util.js";

/** The phrases of `dynascope why`, by topic. */
export const wording = {};

export async function loadRun(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const data = await new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
  for (const [topic, phrases] of Object.entries(data.wording))
    wording[topic] = new Map(Object.entries(phrases));
  const parts = new Map();
  const part = (label) => {
    const found = data.parts.find((each) => each.label === label) ?? data.parts[0];
    return cached(parts, found, () => new Part(found, data.table));
  };
  return { ...data, labels: data.parts.map((each) => each.label), part };
}

export function placeKey(location) {
  return `${location.file}:${location.line}`;
}

/** The line that a person would blame for a node: the innermost one outside torch. */
export function blame(stack) {
  return stack.findLast((frame) => !/[\\/]torch[\\/]/.test(frame.file)) ?? stack.at(-1);
}

function baseName(file) {
  return file.split(/[\\/]/).at(-1);
}

/** One process's recording. */
class Part {
  #table;
  #parsed = new Map();
  #lines = new Map();
  #byBaseName;

  constructor(data, table) {
    const { recording } = data;
    this.#table = table;
    this.label = data.label;
    this.recording = recording;
    this.diagnosis = data.diagnosis;
    this.spans = data.spans;
    this.steps = data.steps;
    this.lineTimes = new Map(data.line_times.map(([location, share]) => [placeKey(location), share]));
    this.texts = new Map(data.texts);
    this.fileNames = new Map(data.file_names);
    this.#byBaseName = grouped(recording.sources, (source) => baseName(source.file));
    this.sources = indexed(recording.sources, "file");
    this.functions = indexed(recording.functions, "id");
    this.compilations = indexed(recording.compilations, "id");
    this.graphs = indexed(
      data.graphs.map((index) => JSON.parse(table[index])),
      "name",
    );
    // The page has labels of its own.
    for (const each of [...recording.functions, ...recording.compilations]) each.called = each.label;
    recording.functions.forEach((each, i) => (each.label = data.function_labels[i]));
    recording.breaks.forEach((each, i) => (each.cause = data.break_causes[i]));
    recording.recompiles.forEach((each, i) => (each.causes = data.recompile_causes[i]));
    this.#describeEntries();
  }

  /** Gives each compilation its function, graphs, breaks and name, and each function its compilations. */
  #describeEntries() {
    const graphs = grouped([...this.graphs.values()], (graph) => graph.compilation);
    const breaks = grouped(this.recording.breaks, (found) => found.compilation);
    const recompiles = indexed(this.recording.recompiles, "compilation");
    // A bare compile_fx makes graphs that no frame owns.
    for (const [id, owned] of graphs) {
      if (this.compilations.has(id)) continue;
      const name = owned[0].name;
      this.compilations.set(id, { id, function: name, resumes: [], symbols: [], seconds: {}, guard_count: 0 });
    }
    for (const each of this.functions.values()) each.entries = [];
    for (const entry of this.compilations.values()) {
      const id = entry.function;
      entry.owner = cached(this.functions, id, () => ({ id, name: id, label: id || "unnamed", entries: [] }));
      // From 0, as in the dump's files. A failed attempt leaves no entry, and goes by torch's id.
      const number = entry.owner.entries.filter((each) => each.transformed).length;
      entry.owner.entries.push(entry);
      entry.graphs = graphs.get(entry.id) ?? [];
      entry.breaks = breaks.get(entry.id) ?? [];
      entry.recompile = recompiles.get(entry.id);
      entry.total = sum(Object.values(entry.seconds).map(Number));
      entry.label = entry.transformed ? `Entry ${number}` : `Attempt ${entry.id}`.trim();
      entry.name = `${entry.owner.label}, ${entry.label.toLowerCase()}`;
    }
  }

  /** The compiled functions that no other one resumes into. */
  roots() {
    const all = [...this.functions.values()].filter((each) => each.entries.length);
    const [roots, reached] = [[], new Set()];
    for (const each of [...all.filter((one) => !one.resume_of), ...all.filter((one) => one.resume_of)]) {
      if (reached.has(each)) continue;
      roots.push(each);
      for (const member of this.family(each)) reached.add(member);
    }
    return roots;
  }

  /** A function and all that it resumes into. */
  family(root) {
    const members = new Set([root]);
    for (const member of members)
      for (const next of member.entries.flatMap((entry) => this.resumes(entry))) members.add(next);
    return [...members];
  }

  resumes(entry) {
    return unique(entry.resumes.map((id) => this.functions.get(id)).filter(Boolean));
  }

  /** A long list that the payload keeps as text until it is needed. */
  bulk(index) {
    return index === undefined ? [] : cached(this.#parsed, index, () => JSON.parse(this.#table[index]));
  }

  nodes(stage) {
    return cached(this.#parsed, stage, () => {
      const { rows, stacks } = JSON.parse(this.#table[stage.nodes]);
      const traces = stacks.map((frames) => {
        const keys = frames.map(placeKey);
        return { frames, keys, id: keys.join("\n") };
      });
      return rows.map(([name, op, target, inputs, module, line, origins, shape, stack]) => {
        // A captured node is its own origin, which lets every pair of stages be compared alike.
        if (stage.kind === "captured") origins = [name];
        return { name, op, target, inputs, module, line, origins, shape, stack: traces[stack], stage };
      });
    });
  }

  text(path) {
    return this.#table[this.texts.get(path)];
  }

  /** A file's lines; none if the page does not hold it. */
  lines(path) {
    return cached(this.#lines, path, () => this.text(path)?.replace(/\n$/, "").split("\n") ?? []);
  }

  whyMissing(path) {
    if (this.texts.get(path) === -1)
      return `${path} is too large for this page. Open it in the dump's folder.`;
    return path ? `${path} is missing from the dump.` : "The dump has no copy of this.";
  }

  sourceLines(file) {
    return this.lines(this.sources.get(file)?.copy);
  }

  sourceLine(location) {
    return this.sourceLines(location.file)[location.line - 1]?.trim() ?? "";
  }

  fileName(file) {
    return this.fileNames.get(file) ?? file;
  }

  /** The file's own name, without folders, unless another file has it too. */
  shortName(file) {
    return this.#byBaseName.get(baseName(file))?.length > 1 ? this.fileName(file) : baseName(file);
  }

  placeName(location) {
    return `${this.fileName(location.file)}:${location.line}`;
  }
}
