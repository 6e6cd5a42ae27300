// The colours and text styles that ANSI escape sequences select (SGR, in ECMA-48).

/**
 * @typedef {object} TextStyle
 * @property {string} [color] A CSS colour, as is `background`.
 * @property {string} [background]
 * @property {boolean} [bold]
 * @property {boolean} [faint]
 * @property {boolean} [italic]
 * @property {boolean} [underline]
 * @property {boolean} [inverse]
 */

/** @type {TextStyle} */
export const PLAIN = {};

/** @type {Record<number, TextStyle>} */
const CHANGES = {
  1: { bold: true },
  2: { faint: true },
  3: { italic: true },
  4: { underline: true },
  7: { inverse: true },
  22: { bold: false, faint: false },
  23: { italic: false },
  24: { underline: false },
  27: { inverse: false },
  39: { color: "" },
  49: { background: "" },
};

/**
 * Returns the style after a sequence such as `ESC [ 1;31 m`. Unknown codes are ignored.
 * @param {TextStyle} style
 * @param {string} parameters The text between `[` and `m`.
 */
export function applySgr(style, parameters) {
  const codes = parameters.split(";");
  while (codes.length > 0) {
    // A code's arguments follow it after colons, or else as the next codes.
    const [first, ...attached] = String(codes.shift()).split(":");
    const code = Number(first);
    const property = [4, 10].includes(Math.floor(code / 10)) ? "background" : "color";
    if (code === 0) style = PLAIN;
    else if ([38, 48, 58].includes(code)) {
      const color = extendedColor(
        attached.length > 0 ? attached : codes.splice(0, codes[0] === "2" ? 4 : 2),
      );
      // 58 is the colour of underlines, which is not shown.
      if (code !== 58) style = { ...style, [property]: color };
    } else if (/^(3|4|9|10)[0-7]$/.test(String(code))) {
      style = { ...style, [property]: paletteColor((code % 10) + (code >= 90 ? 8 : 0)) };
    } else style = { ...style, ...CHANGES[code] };
  }
  return Object.values(style).some(Boolean) ? style : PLAIN;
}

/** @param {string[]} values 5 and an index into the palette, or 2 and red, green and blue. */
function extendedColor([kind, ...values]) {
  const numbers = values.map(Number);
  return kind === "2" ? `rgb(${numbers.slice(-3)})` : paletteColor(numbers[0]);
}

/** @param {number} index One of xterm's 256 colours. The theme defines the first 16. */
function paletteColor(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  const levels = [36, 6, 1].map((unit) => Math.floor((index - 16) / unit) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level)})`;
}

/** @param {TextStyle} style */
export function toCss({ color, background, bold, faint, italic, underline, inverse }) {
  if (inverse) [color, background] = [background || "var(--page)", color || "var(--text)"];
  const declarations = [
    color && `color: ${color}`,
    background && `background: ${background}`,
    bold && "font-weight: bold",
    faint && "opacity: 0.7",
    italic && "font-style: italic",
    underline && "text-decoration: underline",
  ];
  return declarations.filter(Boolean).join("; ");
}
