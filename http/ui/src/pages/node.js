import { get, getPageIfSupported, path, Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, dateTime, memory, resourceName, resources, runTime } from "../core/format.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { resourceMeter } from "../parts/bars.js";
import { containerName } from "../parts/containers.js";
import { applicationLink, applicationOf, containerLink, link, userLink } from "../parts/links.js";
import { whyOutOfService } from "../parts/node-state.js";
import { badge, containerState, toneOf } from "../parts/state.js";
import { pager, table } from "../parts/table.js";
import { card, chips, definitionList, heading, keyValueChips, notice } from "../parts/text.js";
import { VOLUMES_SHOWN_MAX, volumesCard } from "../parts/volumes.js";

/** @typedef {[Api.Node, Api.Page<Api.NodeContainer>, Api.Page<Api.InstanceVolumes>]} Answers */

/** @param {string} name */
export function nodePage(name) {
  const target = path`/v1/nodes/${name}`;
  const breadcrumbs = link("Nodes", ["nodes"]);
  /** @returns {Promise<Answers | null>} */
  const load = () =>
    Promise.all([
      get(target),
      getPageIfSupported(`${target}/containers`, { cursor: parameter("cursor"), limit: 200 }),
      getPageIfSupported("/v1/volumes", { node: name, limit: VOLUMES_SHOWN_MAX }),
    ]).catch((error) => {
      // Containers in history still name a node after it has been removed.
      if (error instanceof Problem && error.status === 404) return null;
      throw error;
    });
  return live(load, (answers) => [
    heading(name, { breadcrumbs, status: answers && badge(answers[0].state) }),
    answers
      ? draw(answers)
      : notice("warn", `The cluster has no node ${name} now. It may have been removed.`),
  ]);
}

/** @param {Answers} answers */
function draw([node, containers, volumes]) {
  const reasons = [whyOutOfService(node), ...node.notes].filter(Boolean);
  return [
    reasons.length > 0 &&
      notice(
        toneOf(node.state) === "bad" ? "bad" : "warn",
        reasons.map((it) => h("p", {}, it)),
      ),
    card("Usage", usage(node)),
    card(node.state === "LOST" ? "Tasks that were lost with it" : "Containers", [
      containerTable(containers.items, node.containers),
      pager(containers),
    ]),
    volumesCard(volumes.items, "node"),
    card("Agent", agent(node)),
  ];
}

/** @param {Api.Node} node */
function usage({ usage, used, capacity, containers, volumes }) {
  const named = Object.keys(capacity.named).map((it) => [
    `${resourceName(it)} given out`,
    resourceMeter(it, used, capacity),
  ]);
  return definitionList({
    Containers: count(containers),
    "Instances with volumes": volumes > 0 && count(volumes),
    "Memory given out": resourceMeter("memory_mb", used, capacity),
    "Vcores given out": resourceMeter("vcores", used, capacity),
    ...Object.fromEntries(named),
    "Machine's memory in use": usage && memory(usage.memory_mb),
    "Machine's cores in use": usage && count(usage.millicores / 1000),
  });
}

/** @type {(visible: Api.NodeContainer[], running: number) => HTMLElement} */
function containerTable(visible, running) {
  return table(visible, {
    key: (it) => it.id,
    empty: running > 0 ? "None that you may see." : "None.",
    columns: [
      ["Container", (it) => containerLink(it.id, containerName(it, it.role))],
      ["Application", (it) => applicationLink(applicationOf(it.id), it.application_name)],
      ["User", (it) => userLink(it.user)],
      ["State", (it) => badge(containerState(it))],
      ["Given", (it) => resources(it.resources)],
      ["Memory in use", (it) => it.usage && memory(it.usage.memory_mb), "number"],
      ["Ran for", runTime, "number"],
    ],
  });
}

/** @param {Api.Node} it */
function agent(it) {
  return definitionList({
    Address: it.url,
    Version: it.version,
    Abilities: chips(it.abilities ?? []),
    Isolation: it.isolation,
    "In this state since": dateTime(it.since),
    "Last heard from": it.last_heard_at && dateTime(it.last_heard_at),
    Rack: it.rack,
    Labels: chips(it.labels),
    Attributes: keyValueChips(it.attributes),
  });
}
