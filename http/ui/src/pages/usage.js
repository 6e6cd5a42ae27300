import { get, withQuery } from "../core/api.js";
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { amount, amountsByName, compact } from "../core/format.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { barChart, legend } from "../parts/bars.js";
import { downloadLink } from "../parts/download.js";
import { queueLink, userLink } from "../parts/links.js";
import { tabs } from "../parts/tabs.js";
import { card, heading, sideBySide } from "../parts/text.js";

const HOUR_MS = 3_600_000;
const BARS_MAX = 50;
const PERIODS = { Hour: "1", Day: "", Week: "168", "30 days": "720" };
const HOURS_DEFAULT = 24;

/**
 * @typedef {object} Resource
 * @property {string} name The resource's name in `Api.Resources`.
 * @property {string} hours The unit of the resource over time.
 * @property {keyof Api.ResourceHours} reserved
 * @property {keyof Api.ResourceHours} [used] Absent if the nodes do not measure the resource.
 * @property {(used: Api.CurrentUse) => number} [usedNow]
 */

/** @type {Record<string, Resource>} */
const RESOURCES = {
  vcores: {
    name: "vcores",
    hours: "vcore-hours",
    reserved: "reserved_vcore_hours",
    used: "used_vcore_hours",
    usedNow: (used) => used.millicores / 1000,
  },
  memory: {
    name: "memory_mb",
    hours: "GB-hours",
    reserved: "reserved_memory_gb_hours",
    used: "used_memory_gb_hours",
    usedNow: (used) => used.memory_mb,
  },
  gpus: { name: "gpu", hours: "GPU-hours", reserved: "reserved_gpu_hours" },
};

export const usagePage = () => live(load, draw);

async function load() {
  // This reply also gives the cluster's time, from which the period is counted back.
  const top = /** @type {Api.Top} */ (await get("/v1/top", { limit: BARS_MAX }));
  const since = Math.max(
    0,
    Math.round(now() - HOUR_MS * (Number(parameter("hours")) || HOURS_DEFAULT)),
  );
  /** @type {Api.UsageReport[]} */
  const reports = await Promise.all(["user", "queue"].map((by) => get("/v1/usage", { by, since })));
  return { top, reports };
}

/** @param {Awaited<ReturnType<typeof load>>} data */
function draw({ top, reports }) {
  const chosen = parameter("resource") ?? "";
  const resource = RESOURCES[Object.hasOwn(RESOURCES, chosen) ? chosen : "vcores"];
  const users = top.users.map((it) => ({ ...it, label: userLink(it.user) }));
  const queues = top.queues.map((it) => ({ ...it, label: queueLink(it.queue) }));
  return [
    heading("Usage", { actions: tabs("resource", { Vcores: "", Memory: "memory", GPUs: "gpus" }) }),
    sideBySide(
      currentChart("Now, by user", users, resource),
      currentChart("Now, by queue", queues, resource),
    ),
    h(
      "div",
      { class: "heading" },
      h("h2", {}, "In the last"),
      tabs("hours", PERIODS),
      h(
        "div",
        { class: "actions" },
        legend({ Reserved: "reserved", ...(resource.used && { Used: "busy" }) }),
      ),
    ),
    sideBySide(reports.map((report) => periodChart(report, resource))),
  ];
}

/** @type {(title: string, holders: (Api.TopFigures & {label: Content})[], resource: Resource) => Content} */
function currentChart(title, holders, { name, usedNow }) {
  const rows = holders.map(({ label, reserved, used }) => ({
    label,
    reserved: amountsByName(reserved)[name] ?? 0,
    used: used ? usedNow?.(used) : undefined,
  }));
  return card(
    title,
    barChart(largest(rows), (value) => amount(name, value), "None is in use."),
  );
}

/** @type {(report: Api.UsageReport, resource: Resource) => Content} */
function periodChart({ by, since, items }, { hours, reserved, used }) {
  const rows = items.map((it) => ({
    label: (by === "user" ? userLink : queueLink)(it.name),
    reserved: it[reserved],
    used: used && it[used],
  }));
  const csv = withQuery("/v1/usage", { by, since, format: "csv" });
  return card(
    `By ${by}, in ${hours}`,
    barChart(largest(rows), formatHours, "None was used."),
    downloadLink(
      items.length > BARS_MAX ? `All ${items.length} as CSV` : "CSV",
      csv,
      `usage-by-${by}.csv`,
    ),
  );
}

/** @param {number} hours */
const formatHours = (hours) => (hours > 0 && hours < 0.001 ? "<0.001" : compact(hours));

/** @param {import("../parts/bars.js").BarRow[]} rows */
const largest = (rows) =>
  rows
    .filter((it) => it.reserved > 0)
    .sort((one, other) => other.reserved - one.reserved)
    .slice(0, BARS_MAX);
