// The texts that a pane can show for one cache entry.
//
// A document has a `key` for addresses, a `title`, and `rows()`. A row is a line of text with what it stands
// for: `location`, `nodes`, `kernels`, `calls` (a graph) or `decompiled` (a line of the decompiled code).
// A `secondary` row, such as an input or a definition, is scrolled to only if no other row matches.
import { languageOf, markDocstrings } from "./syntax.js";
import { ASSEMBLY, assemblyRows, choiceNotes, sourcesOf } from "./triton.js";
import { cached, duration, grouped, unique } from "./util.js";

export const STAGE_TITLES = new Map([
  ["captured", "Captured graph"],
  ["published", "Backend's graph"],
  ["ddp_split", "Graph split for DDP"],
  ["ddp_part", "Part for DDP"],
  ["before_pre_grad", "Graph before pre-grad passes"],
  ["pre_grad", "Pre-grad graph"],
  ["joint", "Joint graph"],
  ["forward", "Forward graph"],
  ["backward", "Backward graph"],
  ["before_joint_passes", "Graph before joint passes"],
  ["after_joint_passes", "Graph after joint passes"],
  ["before_post_grad", "Graph before Inductor's passes"],
  ["post_grad", "Post-grad graph"],
  ["ir_pre_fusion", "IR before fusion"],
  ["ir_post_fusion", "IR after fusion"],
  ["output_code", "Inductor's wrapper"],
]);
const UNLINKED_STAGES = ["fusion", "runnable"];
const documentCache = new Map();

function describeDocument(key, title, makeRows, more = {}) {
  let rows;
  return { key, title, language: "python", rows: () => (rows ??= makeRows()), ...more };
}

function numberedRows(lines) {
  return lines.map((text, i) => ({ text, number: i + 1 }));
}

export function fileDocument(part, path) {
  const more = { path, language: languageOf(path) };
  return describeDocument("file", path, () => numberedRows(part.lines(path)), more);
}

export function sourceDocument(part, file) {
  const rows = () =>
    markDocstrings(numberedRows(part.sourceLines(file))).map((row) => ({
      ...row,
      location: { file, line: row.number },
    }));
  const { copy: path, partial } = part.sources.get(file) ?? {};
  const warning = partial && "Only the lines that the log quotes are shown.";
  const make = () => describeDocument("source", "Source", rows, { file, path, warning });
  return cached(documentCache, `${part.label}\n${file}`, make);
}

/** Every document of the entry but its source, in the order of compilation. */
export function documentsOf(part, entry) {
  return cached(documentCache, entry, () => {
    const documents = [
      ...frameDocuments(part, entry),
      ...entry.graphs.flatMap((graph) => graphDocuments(part, graph)),
    ];
    // DDP's optimizer compiles one graph in several pieces, so a stage may come more than once.
    for (const alike of grouped(documents, (each) => each.key).values()) {
      alike.forEach(
        (each, i) =>
          i && Object.assign(each, { key: `${each.key}.${i + 1}`, title: `${each.title} ${i + 1}` }),
      );
    }
    return documents;
  });
}

/** Whether the entry's file has readable text. Otherwise it has the literal text. */
export function isProven(code) {
  return code?.verdict === "proven";
}

function frameDocuments(part, entry) {
  const code = entry.transformed;
  if (!code?.file) return [];
  const links = grouped(code.links, (link) => link.line);
  const meaning = (line) => {
    const found = links.get(line) ?? [];
    return {
      decompiled: line,
      location: found.find((link) => link.location)?.location,
      calls: part.graphs.get(found.find((link) => link.graph)?.graph),
    };
  };
  const file = entry.owner.location?.file;
  const listing = (index, explain) => () =>
    part.bulk(index).map(({ offset, text, line }) => ({ text, number: offset, ...(line && explain(line)) }));
  const original = listing(code.original_bytecode, (line) => ({ location: { file, line } }));
  // A link names one resume function, but a conditional expression calls both of a branch's.
  const resumes = ({ text, number }) => {
    const named = links.get(number)?.find((link) => link.resume)?.resume;
    const several = text.match(/__resume_at/g)?.length > 1;
    return named && part.resumes(entry).filter((each) => several || each.id === named);
  };
  const decompiled = () =>
    numberedRows(part.lines(code.file)).map((row) => ({
      ...row,
      ...meaning(row.number),
      resumes: resumes(row),
    }));
  const warning =
    (code.error && `This code could not be decompiled: ${code.error}`) ||
    (!isProven(code) && code.verdict && `This is the literal text. The readable one is ${code.verdict}`);
  const literal = () => numberedRows(part.bulk(code.literal));
  return [
    describeDocument("bytecode", "Original bytecode", original, { language: "bytecode" }),
    describeDocument("new_bytecode", "Transformed bytecode", listing(code.bytecode, meaning), {
      language: "bytecode",
    }),
    isProven(code) && describeDocument("literal", "Transformed code, literal", literal),
    describeDocument("transformed", "Transformed code", decompiled, { path: code.file, warning }),
  ].filter(Boolean);
}

function graphDocuments(part, graph) {
  const order = [...STAGE_TITLES.keys()];
  const documents = [];
  const stages = graph.stages.filter((stage) => !UNLINKED_STAGES.includes(stage.kind));
  const rank = (stage) => (stage.direction === "backward" ? 100 : 0) + (order.indexOf(stage.kind) + 1 || 99);
  for (const stage of stages.sort((a, b) => rank(a) - rank(b))) {
    const backward = stage.direction === "backward" && stage.kind !== "backward";
    const name = (key, title) => (backward ? [`${key}.backward`, `${title}, backward`] : [key, title]);
    const [key, title] = name(stage.kind, stage.title ? `Backend's graph: ${stage.title}` : (STAGE_TITLES.get(stage.kind) ?? stage.kind));
    const [makeRows, more] = stageRows(part, graph, stage);
    documents.push(describeDocument(key, title, makeRows, { graph, path: stage.file, ...more }));
    const kernels =
      stage.kind === "output_code" ? graph.kernels.filter((kernel) => kernel.wrapper === stage.file) : [];
    if (kernels.length) {
      const rows = () => kernelRows(part, graph, kernels);
      documents.push(
        describeDocument(...name("kernels", "Kernels"), rows, { graph, kernels, drawable: true }),
      );
      const built = graph.tunings.flatMap((tuning) => tuning.assembly.map(([path]) => path));
      for (const language of ASSEMBLY.filter((each) => built.some((path) => path.endsWith(`.${each}`)))) {
        const rows = () => assemblyRows(part, graph, kernels, language);
        documents.push(describeDocument(...name(language, language.toUpperCase()), rows, { graph, language }));
      }
    }
  }
  return documents;
}

export function isInput(node) {
  return node.op === "placeholder" || node.op === "get_attr";
}

function stageRows(part, graph, stage) {
  const plain = () => numberedRows(part.lines(stage.file));
  if (stage.kind === "output_code") {
    return [
      () =>
        linkWrapper(
          plain(),
          graph.kernels.filter((kernel) => kernel.wrapper === stage.file),
        ),
    ];
  }
  if (stage.kind.startsWith("ir_")) return [() => linkIR(plain(), kernelsOfIR(graph, stage))];
  const rows = () => {
    const nodes = grouped(part.nodes(stage), (node) => node.line);
    return plain().map((row) => {
      const found = nodes.get(row.number);
      return { ...row, nodes: found, secondary: found?.every(isInput) };
    });
  };
  return [rows, { stage, drawable: true }];
}

/** The kernels of the piece of the graph that an IR file describes: the nth file goes with the nth wrapper. */
function kernelsOfIR(graph, stage) {
  const alike = (kind) =>
    graph.stages.filter((each) => each.kind === kind && each.direction === stage.direction);
  const wrapper = alike("output_code")[alike(stage.kind).indexOf(stage)];
  return graph.kernels.filter((kernel) => kernel.wrapper === wrapper?.file);
}

function linkIR(rows, kernels) {
  const owners = new Map(kernels.flatMap((kernel) => kernel.operations.map((name) => [name, [kernel]])));
  let current;
  for (const row of rows) {
    const heading = row.text.match(/^(op\d+)(?:_op\d+)*: /);
    if (heading) current = owners.get(heading[1]);
    row.kernels = current;
  }
  return rows;
}

function linkWrapper(rows, kernels) {
  const calls = grouped(kernels, (kernel) => kernel.callee);
  let defined;
  let isPlain = false;
  for (const row of rows) {
    const start = row.text.match(/^(\w+) = async_compile\./);
    // Newer releases define a Triton kernel as a plain function.
    const plain = !defined && row.text.match(/^def (\w+)\(/);
    if (start || plain) [defined, isPlain] = [calls.get((start || plain)[1]), Boolean(plain)];
    else if (isPlain && /^\S/.test(row.text)) defined = undefined;

    if (defined) Object.assign(row, { kernels: defined, secondary: true });
    if (!start && /^('''|""")/.test(row.text)) defined = undefined;
  }
  for (const kernel of kernels) {
    for (const row of kernel.wrapper_lines.map((line) => rows[line - 1]).filter(Boolean)) {
      row.kernels = [...(row.kernels ?? []), kernel];
    }
  }
  return rows;
}

/** `add` for `aten.add.Tensor`, `torch.add` and `operator.add`. */
export function operatorName(target) {
  const overloaded = target.match(/^(?:torch\.ops\.)?(?:aten|prims)\.(\w+)/);
  return overloaded?.[1] ?? target.replace(/^(torch\.(ops\.|_C\._nn\.|nn\.functional\.)?|operator\.)/, "");
}

/** Each kernel's source under a heading. A library's routine has no source, so its call stands for it. */
function kernelRows(part, graph, kernels) {
  const benchmark = part.recording.benchmarks.findLast(
    (each) => each.graph === graph.name && each.direction === kernels[0].direction,
  );
  const groups = [...grouped(kernels, (kernel) => kernel.file || kernel).values()];
  const sources = groups.flatMap((calls) => sourcesOf(calls[0]).map((file) => [calls, file]));
  const operators = graph.tunings
    .filter((tuning) => !tuning.file)
    .map((tuning) => ({ text: tuning.subject, heading: "autotuned, fastest first", asides: choiceNotes(tuning) }));
  const rows = sources.flatMap(([calls, file]) => {
    const [first] = calls;
    const tuning = graph.tunings.find((each) => file && each.file === file);
    const time = benchmark?.kernels.find((each) => each.kernel === first.name);
    const facts = [
      unique(first.operators.map(operatorName)).join(", "),
      first.variants.length && `variant ${first.variants.indexOf(file) + 1} of ${first.variants.length}`,
      calls.length > 1 && `called ${calls.length} times`,
      time && `${duration(time.seconds)}, ${Math.round(time.share * 100)}% of the graph's time`,
    ];
    const call = () =>
      first.wrapper_lines.map((line) => ({
        text: part.lines(first.wrapper)[line - 1]?.trim() ?? "",
        number: line,
      }));
    const source = file ? numberedRows(part.lines(file)) : call();
    if (tuning) for (const row of source) row.kernelLine = `${file}:${row.number}`;
    const language = languageOf(first.file);
    // The file's header says what the heading does.
    const body = source.slice(
      Math.max(
        source.findIndex((row) => !/^(\/\/|# |#$|\s*$)/.test(row.text)),
        0,
      ),
    );
    const heading = { text: first.name, heading: facts.filter(Boolean).join(" · ") || first.language };
    heading.asides = choiceNotes(tuning);
    heading.unfused = unique(calls.flatMap((call) => call.unfused)).slice(0, 12);
    return [heading, ...body].map((row) => ({ ...row, kernels: calls, language }));
  });
  return [...rows, ...operators];
}
