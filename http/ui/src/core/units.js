// Units for charts: how a value is written, and which round values may be on an axis.

import { compact, count, duration, memory } from "./format.js";

/**
 * @typedef {object} Unit
 * @property {(value: number) => string} format The value in full.
 * @property {(value: number) => string} short The value where there is little room.
 * @property {(value: number) => number} roundUp The least round value that is not below `value`.
 */

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const ROUND_DURATIONS = [
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((it) => it * unit)),
  ...[1, 2, 3, 6, 12].map((it) => it * HOUR),
];

/** @param {number} value */
function roundUpDecimal(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5].map((it) => it * power).find((it) => it >= value) ?? 10 * power;
}

/** @param {number} ms */
function roundUpDuration(ms) {
  if (ms <= SECOND / 2) return Math.ceil(roundUpDecimal(ms));
  return ROUND_DURATIONS.find((it) => it >= ms) ?? DAY * Math.ceil(roundUpDecimal(ms / DAY));
}

/** @type {(format: Unit["format"], roundUp: Unit["roundUp"]) => Unit} */
const unit = (format, roundUp) => ({ format, short: format, roundUp });

/** @param {number} value */
const roundUpBinary = (value) => 2 ** Math.max(0, Math.ceil(Math.log2(value)));

/** @type {Unit} */
export const NUMBER = { format: count, short: compact, roundUp: roundUpDecimal };
export const PERCENT = unit((value) => `${count(value)}%`, roundUpDecimal);
export const MILLISECONDS = unit(duration, roundUpDuration);
export const MEGABYTES = unit(memory, roundUpBinary);
export const BYTES = unit((value) => memory(value / 2 ** 20), roundUpBinary);
