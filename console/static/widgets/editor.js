// A plain textarea over a coloured copy of its text, so that undo and input methods stay native.

import { fill, h } from "../lib/dom.js";
import { highlight } from "./sql-text.js";

export class Editor {
  input = h("textarea", {
    "aria-label": "SQL",
    placeholder: "SELECT …",
    spellcheck: "false",
    autocapitalize: "off",
    // Otherwise the browser saves the text with its history.
    autocomplete: "off",
    wrap: "off",
  });
  #gutter = h("pre", { class: "editor-gutter", "aria-hidden": "true" });
  #coloured = h("pre", { "aria-hidden": "true" });
  #marks = h("pre", { class: "editor-marks", "aria-hidden": "true" });
  element = h(
    "div",
    { class: "editor" },
    this.#gutter,
    h("div", { class: "editor-text" }, this.#marks, this.#coloured, this.input),
  );

  /** @param {string} text */
  constructor(text) {
    this.input.value = text;
    this.input.addEventListener("input", () => this.#draw());
    this.input.addEventListener("scroll", () => this.#align());
    this.#draw();
  }

  /** The selection, or all the text if there is none, and where that starts. */
  chosen() {
    const { value, selectionStart: start, selectionEnd: end } = this.input;
    return start === end ? { text: value, start: 0 } : { text: value.slice(start, end), start };
  }

  /** Underlines the word at an offset. @param {number} offset */
  mark(offset) {
    const { value } = this.input;
    const word = value.slice(offset).match(/^([\w$]+|.)/u)?.[0] ?? " ";
    fill(this.#marks, value.slice(0, offset), h("mark", {}, word));
  }

  unmark() {
    fill(this.#marks);
  }

  /** @param {number} offset */
  moveTo(offset) {
    this.input.setSelectionRange(offset, offset);
    this.input.focus();
    const markTop = this.#marks.querySelector("mark")?.offsetTop;
    if (markTop !== undefined) this.input.scrollTop = markTop - this.input.clientHeight / 2;
  }

  #draw() {
    const { value } = this.input;
    this.#gutter.textContent = value
      .split("\n")
      .map((_, i) => i + 1)
      .join("\n");
    fill(this.#coloured, highlight(value));
    this.unmark();
  }

  #align() {
    const { scrollLeft, scrollTop } = this.input;
    this.#gutter.style.translate = `0 ${-scrollTop}px`;
    for (const layer of [this.#coloured, this.#marks]) {
      layer.style.translate = `${-scrollLeft}px ${-scrollTop}px`;
    }
  }
}
