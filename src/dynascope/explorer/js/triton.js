// What autotuning tried for each Triton kernel, and the code that Triton built of it.
import { duration } from "./util.js";

export const ASSEMBLY = ["ttir", "ttgir", "ptx"];
const MOST_CHOICES = 8;

/** The files that hold a kernel's source: several for a multi-kernel. */
export function sourcesOf(kernel) {
  return kernel.variants.length ? kernel.variants : [kernel.file];
}

function describe(choice) {
  const facts = [
    choice.failed && "failed",
    choice.seconds && duration(choice.seconds),
    choice.registers != null && `${choice.registers} registers`,
    choice.spills != null && `${choice.spills} spills`,
    choice.shared_bytes && `${choice.shared_bytes} B shared`,
  ].filter(Boolean);
  return choice.settings + (facts.length ? ` (${facts.join(", ")})` : "");
}

/** Sentences on one tuning, the chosen settings first. */
export function choiceNotes(tuning) {
  const label = (choice) =>
    choice.chosen ? "launched with" : choice.seconds || choice.failed ? "tried" : "candidate";
  const choices = (tuning?.choices ?? []).toSorted((a, b) => b.chosen - a.chosen);
  const more = choices.length > MOST_CHOICES ? [`and ${choices.length - MOST_CHOICES} more`] : [];
  return [...choices.slice(0, MOST_CHOICES).map((choice) => `${label(choice)} ${describe(choice)}`), ...more];
}

/** The rows of every kernel's code in one of the `ASSEMBLY` languages. `kernelLine` ties one to the kernel. */
export function assemblyRows(part, graph, kernels, language) {
  return graph.tunings.flatMap((tuning) => {
    const calls = kernels.filter((kernel) => sourcesOf(kernel).includes(tuning.file));
    const [path, lines] = tuning.assembly.find(([each]) => each.endsWith(`.${language}`)) ?? [];
    if (!path || !calls.length) return [];
    const body = part.lines(path).map((text, i) => ({
      text,
      number: i + 1,
      kernelLine: lines[i] ? `${tuning.file}:${lines[i]}` : "",
    }));
    const heading = { text: tuning.subject, heading: language.toUpperCase() };
    return [heading, ...body].map((row) => ({ ...row, kernels: calls }));
  });
}
