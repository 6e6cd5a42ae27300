import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { amount, amountsByName, count, percent, resourceName } from "../core/format.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { bar, legend } from "../parts/bars.js";
import { link } from "../parts/links.js";
import { partitionKey, partitionTitle } from "../parts/partitions.js";
import { badge } from "../parts/state.js";
import { table } from "../parts/table.js";
import { tabs } from "../parts/tabs.js";
import { card, heading } from "../parts/text.js";

/** @typedef {"guarantee" | "maximum" | "used" | "demand"} Measure */

export function queuesPage() {
  return live(
    () => get("/v1/queues"),
    ({ items }) =>
      tree(inPartition(items, parameter("partition")), parameter("resource") ?? "memory_mb"),
  );
}

/**
 * The queues that may use a partition, with its amounts in place of their totals. If there is no
 * such partition, the queues are returned as they are.
 * @param {Api.Queue[]} queues
 * @param {string | null | undefined} name
 */
function inPartition(queues, name) {
  const found = queues.flatMap((queue) => {
    const partition = queue.partitions?.find((it) => partitionKey(it) === name);
    return partition ? [{ ...queue, ...partition }] : [];
  });
  return found.length > 0 ? found : queues;
}

/** @param {Api.Queue} root */
function partitionTabs({ partitions = [] }) {
  const choices = partitions.map((it) => [partitionTitle(it), partitionKey(it)]);
  return (
    choices.length > 0 &&
    h(
      "div",
      { class: "toolbar" },
      tabs("partition", { "All nodes": "", ...Object.fromEntries(choices) }),
    )
  );
}

/**
 * @param {Api.Queue[]} queues The queues in tree order, starting with the root.
 * @param {string} resource
 */
function tree(queues, resource) {
  const [root] = queues;
  /** @type {(queue: Api.Queue, measure: Measure) => number} */
  const amountOf = (queue, measure) => amountsByName(queue[measure])[resource] ?? 0;
  /** @type {(title: string, measure: Measure) => import("../parts/table.js").Column<Api.Queue>} */
  const column = (title, measure) => [
    title,
    (it) => amount(resource, amountOf(it, measure)),
    "number",
  ];
  const whole = Math.max(amountOf(root, "maximum"), amountOf(root, "used"));

  /** @param {Api.Queue} queue */
  function share(queue) {
    const [used, maximum] = [amountOf(queue, "used"), amountOf(queue, "maximum")];
    const demand = Math.max(0, Math.min(amountOf(queue, "demand"), whole - used));
    return h(
      "div",
      { class: "share", style: `--maximum: ${percent(maximum, whole)}` },
      bar(whole, ["busy", used], ["warn striped", demand]),
      h("i", {
        class: "guarantee",
        style: `left: ${percent(amountOf(queue, "guarantee"), whole)}`,
      }),
    );
  }

  const list = table(queues, {
    key: (it) => it.name,
    columns: [
      ["Queue", queueName],
      ["Share of the cluster", share, "wide"],
      column("Used", "used"),
      column("Demand", "demand"),
      column("Guarantee", "guarantee"),
      column("Maximum", "maximum"),
      ["Running", (it) => count(it.applications_running), "number"],
      ["Waiting", (it) => count(it.applications_waiting), "number"],
    ],
  });
  const named = Object.fromEntries(
    Object.keys(root.maximum.named).map((it) => [resourceName(it), it]),
  );
  const key = legend({
    Used: "busy",
    Demand: "warn striped",
    Guarantee: "guarantee",
    "Room up to the maximum": "headroom",
  });
  return [
    heading("Queues", { actions: tabs("resource", { Memory: "", Vcores: "vcores", ...named }) }),
    card("", [partitionTabs(root), list, key]),
  ];
}

/** @param {Api.Queue} queue */
function queueName({ name, parent, state }) {
  const path = name.split(".");
  return h(
    "span",
    { class: "queue-name", style: `--depth: ${parent === null ? 0 : path.length}` },
    link(path.at(-1), ["applications"], { queue: name }),
    state !== "RUNNING" && badge(state),
  );
}
