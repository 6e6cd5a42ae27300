// Line and column charts. Only the shapes are stretched to fit, and the labels are ordinary text.

import { h, svg } from "../core/dom.js";
import { dateTime, percent } from "../core/format.js";

/** @typedef {[time: number, value: number]} Point */
/** @typedef {import("../core/units.js").Unit} Unit */
/** @typedef {{low: number, high: number}} Range */

/** A longer label under a column is cut to its end, where the numbers of runs differ. */
const COLUMN_LABEL_LENGTH_MAX = 7;

/**
 * @param {string} label
 * @param {{tone: string, points: Point[]}[]} series Points are oldest first. Later series are
 *   drawn on top.
 * @param {{unit: Unit, from?: number}} scale
 */
export function lineChart(label, series, { unit, from = Infinity }) {
  const all = series.flatMap((it) => it.points);
  const times = all.map(([time]) => time);
  const [start, end] = [Math.min(from, ...times), Math.max(...times)];
  const range = roundRange(
    all.map(([, value]) => value),
    unit,
  );
  const x = (/** @type {number} */ time) =>
    end > start ? (100 * (time - start)) / (end - start) : 100;
  const y = (/** @type {number} */ value) =>
    (100 * (range.high - value)) / (range.high - range.low);
  const shapes = series.map(({ tone, points }) => {
    const line = points.map(([time, value]) => `${x(time)},${y(value)}`);
    const floor = [points[points.length - 1], points[0]].map(([time]) => `${x(time)},${y(0)}`);
    return svg(
      "g",
      { class: tone },
      svg("polygon", { points: [...line, ...floor].join(" ") }),
      svg("polyline", { points: line.join(" ") }),
      svg("path", { class: "dot", d: `M${line.at(-1)}h0` }),
    );
  });
  const plot = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    shapes,
  );
  const ends = [start, end].map((it) => h("span", {}, dateTime(it)));
  return h(
    "div",
    { class: "chart" },
    yAxis(range, unit),
    h("div", { class: "plot" }, plot),
    h("div", { class: "axis" }, ends),
  );
}

/**
 * Draws a column for each item, under its value. An item without a value leaves a gap. Columns that
 * do not fit scroll, and the last is shown first.
 * @param {{label: string, value: number | undefined, href: string, tone: string}[]} items
 * @param {Unit} unit
 */
export function columnChart(items, unit) {
  const range = roundRange(
    items.flatMap((it) => it.value ?? []),
    unit,
  );
  const span = range.high - range.low;

  /** @type {(value: number, tone: string) => HTMLElement} */
  function column(value, tone) {
    const style = `height: ${percent(Math.abs(value), span)}; bottom: ${percent(Math.min(0, value) - range.low, span)}`;
    return h("span", { class: tone, style }, h("b", {}, unit.short(value)));
  }
  const columns = items.map(({ label, value, href, tone }) =>
    h(
      "a",
      // The Tab key skips these links, because the table of runs repeats them.
      { href, title: `${label}: ${value == null ? "no value" : unit.format(value)}`, tabindex: -1 },
      h("div", { class: "plot" }, value != null && column(value, tone)),
      label.length > COLUMN_LABEL_LENGTH_MAX
        ? `…${label.slice(1 - COLUMN_LABEL_LENGTH_MAX)}`
        : label,
    ),
  );
  return h(
    "div",
    { class: "chart column-chart" },
    yAxis(range, unit),
    h("div", { class: "columns" }, h("div", {}, columns)),
  );
}

/**
 * Returns a range that holds 0 and all values, and whose ends and middle are round values.
 * @type {(values: number[], unit: Unit) => Range}
 */
function roundRange(values, { roundUp }) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  if (low === 0) return { low, high: 2 * roundUp(high / 2 || 1) };
  if (high === 0) return { low: -2 * roundUp(-low / 2), high };
  const limit = roundUp(Math.max(-low, high));
  return { low: -limit, high: limit };
}

/** @type {(range: Range, unit: Unit) => HTMLElement} */
function yAxis({ low, high }, unit) {
  const labels = [high, (high + low) / 2, low].map((it) => h("span", {}, it ? unit.short(it) : 0));
  return h("div", { class: "y-axis" }, labels);
}
