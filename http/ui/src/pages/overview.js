import { get, getPage } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, duration, memory, plural } from "../core/format.js";
import { live } from "../core/live.js";
import { href } from "../core/view.js";
import { applicationTable } from "../parts/application-table.js";
import { badServiceFiles } from "../parts/bad-service-files.js";
import { link } from "../parts/links.js";
import { badge } from "../parts/state.js";
import { fileStoreCard } from "../parts/files.js";
import { table } from "../parts/table.js";
import { card, heading, notice, sideBySide, subline } from "../parts/text.js";
import { recordUsage, usageChart } from "../parts/usage.js";

export function overviewPage() {
  // Each part loads independently, so the servers are shown even when the other requests fail.
  return [
    heading("Overview"),
    badServiceFiles(),
    live(() => Promise.all([get("/v1/queues/root"), get("/v1/status")]), usage),
    live(() => get("/v1/status"), servers),
    live(() => getPage("/v1/applications", { limit: 5 }), latestApplications),
    live(() => get("/v1/file-store"), fileStoreCard),
  ];
}

/** @param {[Api.Queue, Api.Status]} answers */
function usage([root, { nodes }]) {
  recordUsage(root);
  const { used, maximum } = root;
  const { RUNNING = 0, ...others } = nodes;
  const otherNodes = Object.entries(others).map(([state, it]) => `${it} ${state.toLowerCase()}`);
  const applications = (/** @type {string} */ show) => href(["applications"], { show });
  return [
    h(
      "div",
      { class: "stats" },
      stat("Running", count(root.applications_running), "applications", applications("running")),
      stat("Waiting", count(root.applications_waiting), "applications", applications("waiting")),
      stat("Memory", memory(used.memory_mb), `of ${memory(maximum.memory_mb)}`, href(["queues"])),
      stat(
        "Vcores",
        count(used.vcores),
        `of ${count(maximum.vcores)}`,
        href(["queues"], { resource: "vcores" }),
      ),
      stat("Nodes", count(RUNNING), ["running", ...otherNodes].join(", "), href(["nodes"])),
    ),
    sideBySide(usageChart("Memory", "memory_mb"), usageChart("Vcores", "vcores")),
  ];
}

/** @type {(title: string, value: string, note: string, href: string) => HTMLElement} */
function stat(title, value, note, href) {
  return h(
    "a",
    { class: "card stat", href },
    h("span", {}, title),
    h("strong", {}, value),
    h("span", {}, note),
  );
}

/** @param {Api.Status} status */
function servers({ replicas, shards, problems, unsent_logs }) {
  const serverTable = table(replicas, {
    key: (it) => it.id,
    columns: [
      ["Server", (it) => [`Server ${it.id}`, subline(it.url)]],
      ["State", (it) => badge(!it.up ? "DOWN" : it.leader ? "LEADER" : it.state)],
      ["Role", (it) => [it.role, subline(it.version)]],
      ["Lag", (it) => it.lag, "number"],
      ["Free disk", (it) => it.disk_free_mb !== null && memory(it.disk_free_mb), "number"],
    ],
  });
  const shardTable = table(shards, {
    key: (it) => it.id,
    columns: [
      ["Shard", (it) => `Shard ${it.id}`],
      ["Leader", (it) => (it.leader === null ? badge("NO_LEADER") : `Server ${it.leader}`)],
      [
        "Replicas up",
        (it) => `${it.replicas.filter(({ lag }) => lag !== null).length} of ${it.replicas.length}`,
      ],
      ["Events behind", (it) => count(it.outbox_lag), "number"],
    ],
  });
  return [
    problems.length > 0 &&
      notice(
        "warn",
        problems.map((it) => h("p", { class: "capitalized" }, it)),
      ),
    unsent_logs ? unsentLogs(unsent_logs) : null,
    sideBySide(
      card("Servers", serverTable, problems.length === 0 && badge("HEALTHY")),
      card("Timeline shards", shardTable),
    ),
  ];
}

/** @param {Api.UnsentLogs} logs */
function unsentLogs({ containers, nodes, slowest_node, waited_seconds, error }) {
  const amount = `${plural(containers, "container")} on ${plural(nodes, "node")}`;
  const longest = `${slowest_node} has waited ${duration(waited_seconds * 1000)}`;
  return notice("warn", [h("p", {}, `Unsent logs: ${amount}. ${longest}.`), h("p", {}, error)]);
}

/** @param {Api.Page<Api.Application>} page */
function latestApplications({ items }) {
  const list = applicationTable(items, "Nothing has run yet. Try: heddle run -- echo hello");
  return card("Latest applications", list, link("All applications", ["applications"]));
}
