// The scrolling box that shows a contiguous range of a log's bytes.
//
// The text is kept in blocks. New output redraws only the last block, and old output is dropped a
// block at a time.

import { PLAIN, toCss } from "../core/ansi.js";
import { h, patch } from "../core/dom.js";
import { Terminal } from "../core/terminal.js";

/** @typedef {{start: number, size: number, element: HTMLElement}} Block */

/** The most characters that are kept while the view follows the log, so that the page stays quick. */
const CHARACTERS_MAX = 1024 * 1024;
/** A block with this many characters ends at the next line break, and a larger one at once. */
const BLOCK_CHARACTERS = 32 * 1024;
const BLOCK_CHARACTERS_MAX = 4 * BLOCK_CHARACTERS;
const PIECE_BYTES = 4096;
const NEWLINE = 10;

export class LogView {
  /** The offset after the last byte that is shown. */
  end = 0;
  /** @type {Block[]} */
  #blocks = [];
  #terminal = new Terminal();

  /** @param {string} name */
  constructor(name) {
    this.element = h("pre", { class: "log", tabindex: 0, role: "log", "aria-label": name });
  }

  /** The offset of the first byte that is shown. */
  get start() {
    return this.#blocks[0]?.start ?? this.end;
  }

  /** False if the user has scrolled up. */
  get isAtEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.element;
    return scrollHeight - scrollTop - clientHeight < 8;
  }

  /**
   * True if adding bytes at `start` would remove text, which must not happen while the user reads.
   * @param {number} start
   */
  wouldDropText(start) {
    return start !== this.end || this.#size() > CHARACTERS_MAX;
  }

  /**
   * Adds bytes at the end. If they do not continue what is shown, they replace it.
   * @type {(start: number, bytes: Uint8Array) => void}
   */
  append(start, bytes) {
    const { isAtEnd } = this;
    if (start !== this.end) {
      [this.#blocks, this.#terminal] = [[], new Terminal()];
      this.element.replaceChildren();
    }
    this.end = start + bytes.length;
    if (bytes.length === 0) return;
    write(this.#terminal, this.#blocks, start, bytes);
    this.element.append(...this.#blocks.map((it) => it.element).filter((it) => !it.parentNode));
    if (!isAtEnd) return;
    while (this.#size() > CHARACTERS_MAX) this.#blocks.shift()?.element.remove();
    this.element.scrollTop = this.element.scrollHeight;
  }

  /**
   * Adds the bytes that come just before what is shown, and scrolls to where the two meet.
   * @type {(start: number, bytes: Uint8Array) => void}
   */
  prepend(start, bytes) {
    const [blocks, first] = [/** @type {Block[]} */ ([]), this.#blocks[0]?.element];
    write(new Terminal(), blocks, start, bytes);
    this.#blocks.unshift(...blocks);
    this.element.prepend(...blocks.map((it) => it.element));
    if (first) this.element.scrollTop = first.offsetTop - this.element.clientHeight / 2;
  }

  #size() {
    return this.#blocks.reduce((sum, block) => sum + block.size, 0);
  }
}

/**
 * Writes bytes into the last of `blocks`, which `terminal` holds, and adds blocks as they fill.
 * @type {(terminal: Terminal, blocks: Block[], start: number, bytes: Uint8Array) => void}
 */
function write(terminal, blocks, start, bytes) {
  for (let written = 0; written < bytes.length;) {
    if (blocks.length === 0 || isFull(terminal)) {
      blocks.push({ start: start + written, size: 0, element: h("div") });
      terminal.clear();
    }
    const piece = bytes.subarray(written, written + PIECE_BYTES);
    const length = piece.lastIndexOf(NEWLINE) + 1 || piece.length;
    terminal.write(piece.subarray(0, length));
    written += length;
    if (written === bytes.length || isFull(terminal)) draw(blocks[blocks.length - 1], terminal);
  }
}

/** @param {Terminal} terminal */
const isFull = ({ size, endsWithLineBreak }) =>
  size > (endsWithLineBreak ? BLOCK_CHARACTERS : BLOCK_CHARACTERS_MAX);

/** @type {(block: Block, terminal: Terminal) => void} */
function draw(block, terminal) {
  const content = terminal
    .runs()
    .map(({ text, style }) => (style === PLAIN ? text : h("span", { style: toCss(style) }, text)));
  patch(block.element, content);
  block.size = terminal.size;
}
