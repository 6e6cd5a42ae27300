// Amounts as horizontal bars.

import { h } from "../core/dom.js";
import { amount, amountsByName, count, percent, plural } from "../core/format.js";
import { subline } from "./text.js";

/**
 * @param {number} whole
 * @param {[tone: string, value: number][]} parts
 */
export function bar(whole, ...parts) {
  const pieces = parts.map(([tone, value]) =>
    h("span", { class: tone, style: `width: ${percent(value, whole)}` }),
  );
  return h("div", { class: "bar", "aria-hidden": "true" }, pieces);
}

/** @type {(drawing: Content, caption: Content) => HTMLElement} */
export const meter = (drawing, caption) =>
  h("div", { class: "meter" }, h("span", {}, caption), drawing);

/** @type {(resource: string, used: Api.Resources, capacity: Api.Resources) => HTMLElement} */
export function resourceMeter(resource, used, capacity) {
  const [part, whole] = [used, capacity].map((it) => amountsByName(it)[resource] ?? 0);
  return meter(
    bar(whole, ["busy", part]),
    `${amount(resource, part)} of ${amount(resource, whole)}`,
  );
}

/**
 * Shows how far an application is. Lists and the application's page both use this, so they agree.
 * @param {Api.Application} application
 * @returns {Content}
 */
export function progressMeter({ service, master, tasks, containers, finished_at }) {
  if (service) return finished_at ? null : readyMeter(service.ready, service.wanted);
  if (!master) return taskMeter(tasks);
  // A master stops the containers that it no longer needs, so their results say little.
  if (finished_at) return plural(containers, "container");
  const caption = `${Math.round(100 * master.progress)}%, ${plural(tasks.running, "container")}`;
  return meter(bar(1, ["busy", master.progress]), caption);
}

/** @param {Api.TaskCounts} tasks */
function taskMeter({ total, succeeded, failed, running, waiting, cancelled }) {
  const counts = { succeeded, failed, running, waiting, cancelled };
  const first = succeeded === 0 && running > 0 ? "running" : "succeeded";
  const others = Object.entries(counts).filter(([state, value]) => state !== first && value > 0);
  return [
    meter(
      bar(total, ["good", succeeded], ["bad", failed], ["busy", running]),
      `${count(counts[first])} of ${count(total)} ${first}`,
    ),
    subline(others.map(([state, value]) => `${count(value)} ${state}`).join(", ")),
  ];
}

/** @type {(ready: number, wanted: number) => HTMLElement} */
export const readyMeter = (ready, wanted) =>
  meter(bar(wanted, ["good", ready]), `${ready} of ${wanted} ready`);

/** @typedef {{label: Content, reserved: number, used?: number}} BarRow */

/**
 * Draws what each row has reserved, and inside that what it has used, on one scale.
 * @type {(rows: BarRow[], format: (value: number) => string, empty: string) => HTMLElement}
 */
export function barChart(rows, format, empty) {
  if (rows.length === 0) return h("p", { class: "empty" }, empty);
  const whole = Math.max(...rows.flatMap(({ reserved, used = 0 }) => [reserved, used]));
  const drawn = rows.map(({ label, reserved, used }) =>
    h(
      "li",
      {},
      label,
      h("span", {}, `${format(reserved)} reserved`, used != null && `, ${format(used)} used`),
      bar(whole, ["busy", used ?? 0], ["reserved", Math.max(0, reserved - (used ?? 0))]),
    ),
  );
  return h("ul", { class: "bar-chart" }, drawn);
}

/** @param {Record<string, string>} labels The CSS class for each label. */
export function legend(labels) {
  const entries = Object.entries(labels).map(([label, className]) =>
    h("span", {}, h("i", { class: className }), label),
  );
  return h("div", { class: "legend" }, entries);
}
