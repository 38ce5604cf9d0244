import { h } from "../lib/dom.js";

const KEYWORDS = new Set(
  `add after alert all alter analyze and as asc begin between by call case cast commit copy create
  cross delete desc describe distinct drop dynamic else end except execute exists explain false from
  full function group having if in inner insert intersect into is join lateral left like limit
  matched materialized merge not null on or order outer over partition pipe qualify recursive
  refresh replace resume right rollback schema select set show sink stage stream suspend table task
  then true union update use using values view when where with`.split(/\s+/),
);

const TOKEN =
  /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))|(?<string>'(?:[^'\\]|\\[^])*'?)|"[^"]*"?|(?<number>\d[\d.]*)|(?<word>[\p{L}_$][\p{L}\d_$]*)/gu;

/** Longer text is left plain, since colouring it at each keystroke would be slow. */
const MAX_COLOURED_CHARACTERS = 50_000;

/** @param {string} sql */
export function highlight(sql) {
  const fragment = new DocumentFragment();
  let end = 0;
  for (const match of sql.slice(0, MAX_COLOURED_CHARACTERS).matchAll(TOKEN)) {
    const groups = match.groups ?? {};
    const kind = KEYWORDS.has(groups.word?.toLowerCase())
      ? "keyword"
      : ["comment", "string", "number"].find((name) => groups[name]);
    if (!kind) continue;
    fragment.append(sql.slice(end, match.index), h("span", { class: `sql-${kind}` }, match[0]));
    end = match.index + match[0].length;
  }
  fragment.append(sql.slice(end));
  return fragment;
}

/** @param {string} sql */
export function sqlBlock(sql) {
  return h("pre", { class: "sql" }, highlight(sql));
}
