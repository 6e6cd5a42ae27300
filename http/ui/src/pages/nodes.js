import { get, getPage } from "../core/api.js";
import { count, dateTime, resources } from "../core/format.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { resourceMeter } from "../parts/bars.js";
import { link, nodeLink } from "../parts/links.js";
import { whyOutOfService } from "../parts/node-state.js";
import { partitionKey, partitionTitle } from "../parts/partitions.js";
import { badge, stateName } from "../parts/state.js";
import { pager, table } from "../parts/table.js";
import { tabs } from "../parts/tabs.js";
import { card, chips, heading, subline } from "../parts/text.js";

const STATES = [
  "RUNNING",
  "CORDONED",
  "DRAINING",
  "UNHEALTHY",
  "LOST",
  "SHUTDOWN",
  "DECOMMISSIONING",
  "DECOMMISSIONED",
];

export function nodesPage() {
  const filter = () => ({ state: parameter("state"), cursor: parameter("cursor"), limit: 100 });
  return live(() => Promise.all([getPage("/v1/nodes", filter()), get("/v1/queues/root")]), draw);
}

/** @param {[Api.Page<Api.Node>, Api.Queue]} answers */
function draw([page, { partitions = [] }]) {
  const states = Object.fromEntries(STATES.map((it) => [stateName(it), it]));
  return [
    heading("Nodes", { actions: tabs("state", { All: "", ...states }) }),
    card("", [nodeTable(page.items), pager(page)]),
    partitions.length > 0 && card("Partitions", partitionTable(partitions)),
  ];
}

/** @param {Api.Node[]} nodes */
function nodeTable(nodes) {
  return table(nodes, {
    key: (it) => it.name,
    empty: "No nodes.",
    columns: [
      ["Node", (it) => [nodeLink(it.name), subline(it.url)]],
      ["State", (it) => [badge(it.state), subline(whyOutOfService(it))]],
      ["Memory", (it) => resourceMeter("memory_mb", it.used, it.capacity)],
      ["Vcores", (it) => resourceMeter("vcores", it.used, it.capacity)],
      ["Rack and labels", (it) => chips([it.rack, ...it.labels])],
      ["Containers", (it) => count(it.containers), "number"],
      ["Since", (it) => dateTime(it.since), "number"],
    ],
  });
}

/** @param {Api.QueuePartition[]} partitions The root queue's parts, which are whole partitions. */
function partitionTable(partitions) {
  return table(partitions, {
    key: partitionKey,
    columns: [
      ["Partition", (it) => link(partitionTitle(it), ["queues"], { partition: partitionKey(it) })],
      ["Memory", (it) => resourceMeter("memory_mb", it.used, it.maximum)],
      ["Vcores", (it) => resourceMeter("vcores", it.used, it.maximum)],
      ["Demand", (it) => resources(it.demand), "number"],
    ],
  });
}
