// Formats numbers and times for display.

import { now } from "./clock.js";

/** Three decimals, or three significant digits if that is more, so that 0.0004 is not shown as 0. */
const FULL_FORMAT = new Intl.NumberFormat("en", {
  maximumFractionDigits: 3,
  maximumSignificantDigits: 3,
  roundingPriority: "morePrecision",
});
const COMPACT_FORMAT = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
});

export const count = FULL_FORMAT.format;
export const compact = COMPACT_FORMAT.format;

/** @param {number} value */
export function bytes(value) {
  if (value >= 2 ** 20) return memory(value / 2 ** 20);
  return value >= 1024 ? `${Math.round(value / 1024)} KB` : plural(value, "byte");
}

/** @param {number} mb */
export function memory(mb) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(mb, 1)) / 10));
  return `${Number((mb / 1024 ** power).toFixed(1))} ${"MGTP"[power]}B`;
}

/**
 * @param {string} resource `memory_mb`, `vcores` or a named one.
 * @param {number} value
 */
export const amount = (resource, value) => (resource.endsWith("_mb") ? memory : count)(value);

/** @param {string} resource */
export const resourceName = (resource) => (resource === "disk_mb" ? "Disk" : resource);

/** @type {(all: Api.Resources) => Record<string, number>} */
export const amountsByName = ({ named, ...usual }) => ({ ...usual, ...named });

/** @param {Api.Resources} all */
export function resources({ memory_mb, vcores, named }) {
  const others = Object.entries(named).map(
    ([name, value]) => `${amount(name, value)} ${resourceName(name)}`,
  );
  return [memory(memory_mb), plural(vcores, "vcore"), ...others].join(", ");
}

/** @type {(value: number, noun: string) => string} */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`;
  const seconds = Math.floor(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  /** @type {(large: string, rest: number, unit: string) => string} */
  const join = (large, rest, unit) => (rest ? `${large} ${rest} ${unit}` : large);
  if (days) return join(`${days} d`, hours % 24, "h");
  if (hours) return join(`${hours} h`, minutes % 60, "min");
  if (minutes) return join(`${minutes} min`, seconds % 60, "s");
  return `${seconds < 10 ? Math.floor(ms / 100) / 10 : seconds} s`;
}

/**
 * Formats how long an application, attempt or container ran, or has run so far.
 * @param {{started_at: number | null, finished_at?: number | null}} it
 */
export function runTime({ started_at, finished_at }) {
  return started_at === null ? null : duration((finished_at ?? now()) - started_at);
}

/** @param {number} time */
export const timeOfDay = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

/**
 * Formats a time in the browser's time zone, with the date unless the date is today.
 * @param {number} time
 */
export function dateTime(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date(now()).toDateString();
  return isToday
    ? timeOfDay(time)
    : `${date.toLocaleDateString([], { dateStyle: "medium" })} ${timeOfDay(time)}`;
}

/** @type {(part: number, whole: number) => string} */
export const percent = (part, whole) =>
  `${whole > 0 ? Math.min(100, (100 * part) / whole).toFixed(2) : 0}%`;
