// Turns a program's output into the lines that a terminal would show.
//
// It knows what colours and progress bars need: styles, carriage returns, backspaces, relative cursor
// moves and erasing. Other escape sequences and control characters are dropped. There is no screen
// of a fixed size, so full-screen programs do not look right.

import { applySgr, PLAIN } from "./ansi.js";

/** @typedef {import("./ansi.js").TextStyle} TextStyle */
/** @typedef {{characters: string[], styles: TextStyle[]}} Line Both arrays are indexed by column. */

/* eslint-disable no-control-regex -- These patterns are about control characters. */
/** Printable text, a CSI sequence, an OSC sequence, a short escape sequence, or one character. */
const TOKEN =
  /([^\0-\b\n-\x1f\x7f]+)|\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[^]/g;
/** The beginning of an escape sequence, whose end is yet to be written. */
const UNFINISHED_ESCAPE = /\x1b(?:\[[ -?]{0,256}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4})$/;
/* eslint-enable no-control-regex */

/** One escape sequence blanks at most this many columns, so that a few bytes cannot stall the page. */
const BLANKS_MAX = 200;

/** @returns {Line} */
const emptyLine = () => ({ characters: [], styles: [] });

export class Terminal {
  /** The number of characters that are shown, including the line breaks. */
  size = 0;
  #lines = [emptyLine()];
  #row = 0;
  #column = 0;
  #style = PLAIN;
  #unfinished = "";
  #decoder = new TextDecoder();

  get endsWithLineBreak() {
    return this.#lines.at(-1)?.characters.length === 0;
  }

  /** @param {Uint8Array} bytes They may end inside a character or an escape sequence. */
  write(bytes) {
    const text = this.#unfinished + this.#decoder.decode(bytes, { stream: true });
    const end = UNFINISHED_ESCAPE.exec(text)?.index ?? text.length;
    this.#unfinished = text.slice(end);
    for (const [token, printable, parameters, command] of text.slice(0, end).matchAll(TOKEN)) {
      if (printable) this.#print(printable);
      else if (command) this.#runCommand(command, parameters);
      else if (token === "\n") this.#startLine();
      else if (token === "\r") this.#column = 0;
      else if (token === "\b") this.#column = Math.max(0, this.#column - 1);
    }
  }

  /** Returns what is shown, as pieces of text that each have one style. */
  runs() {
    const runs = [{ text: "", style: PLAIN }];
    /** @type {(text: string, style: TextStyle) => void} */
    function add(text, style) {
      const last = runs[runs.length - 1];
      if (last.style === style) last.text += text;
      else runs.push({ text, style });
    }
    for (const [row, { characters, styles }] of this.#lines.entries()) {
      if (row > 0) add("\n", PLAIN);
      characters.forEach((character, column) => add(character, styles[column]));
    }
    return runs;
  }

  /** Forgets the lines so far. The style carries on. */
  clear() {
    this.#lines = [emptyLine()];
    this.size = this.#row = this.#column = 0;
  }

  #startLine() {
    this.#column = 0;
    if (++this.#row < this.#lines.length) return;
    this.#lines.push(emptyLine());
    this.size++;
  }

  /** @param {string} text */
  #print(text) {
    const { length } = this.#lines[this.#row].characters;
    const blanks = Math.min(this.#column - length, BLANKS_MAX);
    if (blanks > 0) this.#column = this.#put(length, " ".repeat(blanks), PLAIN);
    this.#column = this.#put(this.#column, text, this.#style);
  }

  /**
   * Puts text into the cursor's line, and returns the column after the text.
   * @type {(column: number, text: string, style: TextStyle) => number}
   */
  #put(column, text, style) {
    const { characters, styles } = this.#lines[this.#row];
    this.size -= characters.length;
    for (const character of text) {
      characters[column] = character;
      styles[column++] = style;
    }
    this.size += characters.length;
    return column;
  }

  /** @type {(command: string, parameters: string) => void} */
  #runCommand(command, parameters) {
    const count = Math.min(parseInt(parameters) || 1, Number.MAX_SAFE_INTEGER);
    if (command === "m") this.#style = applySgr(this.#style, parameters);
    else if (command === "K") this.#eraseInLine(parameters);
    else if (command === "J" && !Number(parameters)) this.#eraseBelow();
    else if (command === "G") this.#column = count - 1;
    else if (command === "C") this.#column += count;
    else if (command === "D") this.#column = Math.max(0, this.#column - count);
    else if ("AF".includes(command)) this.#row = Math.max(0, this.#row - count);
    else if ("BE".includes(command))
      this.#row = Math.min(this.#lines.length - 1, this.#row + count);
    if ("EF".includes(command)) this.#column = 0;
  }

  /** @param {string} mode 1 erases up to the cursor, 2 the whole line, and 0 from the cursor on. */
  #eraseInLine(mode) {
    const { characters, styles } = this.#lines[this.#row];
    if (mode === "1") {
      this.#put(0, " ".repeat(Math.min(this.#column + 1, characters.length, BLANKS_MAX)), PLAIN);
    } else {
      const kept = mode === "2" ? 0 : Math.min(this.#column, characters.length);
      this.size -= characters.length - kept;
      characters.length = styles.length = kept;
    }
  }

  #eraseBelow() {
    this.#eraseInLine("0");
    for (const line of this.#lines.splice(this.#row + 1)) this.size -= line.characters.length + 1;
  }
}
