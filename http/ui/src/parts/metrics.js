// The timeline's metrics.

import { BYTES, NUMBER, PERCENT } from "../core/units.js";
import { lineChart } from "./charts.js";
import { aside, card, sideBySide } from "./text.js";

/** The most points of one metric that are drawn. */
export const POINTS_MAX = 500;

/** @type {Map<string, {title: string, unit: import("../core/units.js").Unit}>} */
const BUILT_IN = new Map([
  ["MEMORY", { title: "Memory", unit: BYTES }],
  ["CPU", { title: "CPU, of one core", unit: PERCENT }],
  ["YARN_APPLICATION_MEMORY", { title: "MB-seconds", unit: NUMBER }],
  ["YARN_APPLICATION_CPU", { title: "Vcore-seconds", unit: NUMBER }],
]);

/** @param {string} id */
export const metricDisplay = (id) => BUILT_IN.get(id) ?? { title: id, unit: NUMBER };

/** @type {(metric: Api.Metric) => import("./charts.js").Point[]} */
export function pointsOf({ values }) {
  const times = Object.keys(values).sort((one, other) => Number(one) - Number(other));
  return times.map((time) => [Number(time), values[time]]);
}

/** @param {Api.Metric} metric */
export const latestValue = (metric) => pointsOf(metric).at(-1)?.[1] ?? 0;

/**
 * Draws a line chart for each metric that has more than one point.
 * @param {Api.Metric[]} metrics
 */
export function seriesCharts(metrics) {
  const cards = metrics
    .filter((it) => pointsOf(it).length > 1)
    .map((metric) => {
      const { title, unit } = metricDisplay(metric.id);
      const chart = lineChart(title, [{ tone: "busy", points: pointsOf(metric) }], { unit });
      return card(title, chart, aside(unit.format(latestValue(metric))));
    });
  return cards.length > 0 && sideBySide(cards);
}

/** @param {Api.Metric[]} metrics */
export function latestValues(metrics) {
  return Object.fromEntries(
    metrics.map((metric) => {
      const { title, unit } = metricDisplay(metric.id);
      return [title, unit.format(latestValue(metric))];
    }),
  );
}
