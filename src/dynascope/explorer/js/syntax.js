// Colours one line of code. It runs only on lines that are shown, so a large dump costs nothing to colour.
import { h } from "./dom.js";

const words = (text) => `\\b(?:${text.replaceAll(" ", "|")})\\b`;
const STRING = String.raw`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`;
const NUMBER = String.raw`\b\d[\w.]*`;
const CALL = String.raw`\b[A-Za-z_]\w*(?=\()`;
const TOKEN_CLASSES = ["comment", "string", "keyword", "number", "call"];

function grammar(comment, keywords) {
  return new RegExp(`(${comment})|(${STRING})|(${keywords})|(${NUMBER})|(${CALL})`, "g");
}

const IR = grammar(String.raw`\bloc\(.*`, String.raw`\b[a-z]+\.[a-z_]\w*`);
const GRAMMARS = {
  python: grammar(
    "#.*",
    words(
      "and as assert async await break class continue def del elif else except finally for from global if " +
        "import in is lambda nonlocal not or pass raise return try while with yield None True False",
    ),
  ),
  cpp: grammar(
    "//.*",
    `#\\s*\\w+|${words("auto bool const constexpr double else extern float for if int int64_t long return static_cast void while")}`,
  ),
  ttir: IR,
  ttgir: IR,
  ptx: grammar("//.*", String.raw`\B\.[a-z]\w*`),
  docstring: /(?!)()|(.+)/g,
  bytecode: grammar("(?!)", String.raw`^\s*[A-Z][A-Z_0-9]+\b`),
};
const LONGEST_COLOURED = 2000;

export function languageOf(path) {
  return /\.(cpp|cu|h)$/.test(path) ? "cpp" : "python";
}

/** Gives the rows of a multi-line string a language of their own, which a single line cannot tell. */
export function markDocstrings(rows) {
  let inside = false;
  for (const row of rows) {
    const toggles = row.text.split('"""').length % 2 === 0;
    if (inside || (toggles && /^\s*r?"""/.test(row.text))) row.language = "docstring";
    if (toggles) inside = !inside;
  }
  return rows;
}

export function coloured(text, language = "python") {
  const pieces = [];
  let end = 0;
  for (const match of text.slice(0, LONGEST_COLOURED).matchAll(GRAMMARS[language])) {
    const kind = TOKEN_CLASSES[match.slice(1).findIndex(Boolean)];
    pieces.push(text.slice(end, match.index), h(`span.${kind}`, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, text.slice(end)];
}

/** `text` with each occurrence of `query`, which is in lower case, marked. */
export function marked(text, query) {
  if (!query) return [text];
  const pattern = new RegExp(`(${query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((piece, i) => (i % 2 ? h("mark", piece) : piece));
}
