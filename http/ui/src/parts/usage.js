// Charts of cluster usage over time. No server stores a series of it, so the page samples it
// while open.

import { now } from "../core/clock.js";
import { amountsByName } from "../core/format.js";
import { MEGABYTES, NUMBER } from "../core/units.js";
import { legend } from "./bars.js";
import { lineChart } from "./charts.js";
import { card } from "./text.js";

const SPAN_MS_MIN = 60_000;
const SPAN_MS_MAX = 15 * 60_000;

/** @type {{time: number, root: Api.Queue}[]} */
let samples = [];

/** @param {Api.Queue} root */
export function recordUsage(root) {
  const time = now();
  // Start over after a long gap, because a line across it would show values never sampled.
  if (time - (samples.at(-1)?.time ?? time) > SPAN_MS_MIN) samples = [];
  samples = [...samples.filter((it) => it.time > time - SPAN_MS_MAX), { time, root }];
}

/**
 * @param {string} title
 * @param {string} resource
 */
export function usageChart(title, resource) {
  const amountOf = (/** @type {Api.Resources} */ all) => amountsByName(all)[resource];
  /** @type {(value: (root: Api.Queue) => number) => import("./charts.js").Point[]} */
  const points = (value) => samples.map(({ time, root }) => [time, value(root)]);
  const { time } = samples[samples.length - 1];
  const series = [
    { tone: "warn", points: points((it) => amountOf(it.used) + amountOf(it.demand)) },
    { tone: "busy", points: points((it) => amountOf(it.used)) },
    { tone: "limit", points: points((it) => amountOf(it.maximum)) },
  ];
  const unit = resource === "memory_mb" ? MEGABYTES : NUMBER;
  const chart = lineChart(title, series, { unit, from: time - SPAN_MS_MIN });
  return card(title, chart, legend({ Used: "busy", Demand: "warn", Capacity: "limit" }));
}
