import { get, path, Problem } from "../core/api.js";
import { count, dateTime, memory, resources, runTime } from "../core/format.js";
import { live } from "../core/live.js";
import { containerName, roleIn } from "../parts/containers.js";
import { applicationLink, link, nodeLink } from "../parts/links.js";
import { logCard } from "../parts/log-card.js";
import { POINTS_MAX, seriesCharts } from "../parts/metrics.js";
import { badge, containerState, toneOf } from "../parts/state.js";
import { card, definitionList, heading, keyValueChips, notice } from "../parts/text.js";

/**
 * @param {string} application
 * @param {string} id
 */
export function containerPage(application, id) {
  const load = () =>
    Promise.all([get(path`/v1/containers/${id}`), get(path`/v1/applications/${application}`)]);
  /** @param {[Api.Container, Api.Application]} answers */
  function draw([it, owner]) {
    const hasFailed = toneOf(containerState(it)) === "bad";
    return [
      heading(containerName(it, roleIn(owner, it)), {
        breadcrumbs: [
          link("Applications", ["applications"]),
          applicationLink(owner.id, owner.name),
          id,
        ],
        status: badge(containerState(it)),
      }),
      it.diagnostics && notice(hasFailed ? "bad" : "warn", it.diagnostics),
      card("", summary(it)),
      it.launched && logCard("Log", id, { hasFailed }),
    ];
  }
  return [live(load, draw), live(() => metrics(application, id), seriesCharts)];
}

/** @param {Api.Container} it */
function summary({ usage, ...it }) {
  return definitionList({
    Node: nodeLink(it.node),
    Started: dateTime(it.started_at),
    "Ran for": runTime(it),
    "Exit status": it.finished_at && it.exit_status,
    Given: resources(it.resources),
    Memory: usage && `${memory(usage.memory_mb)}, at most ${memory(usage.memory_mb_peak)}`,
    CPU: usage && `${count(usage.millicores / 10)}% of a core`,
    Ports: keyValueChips(it.ports),
  });
}

/** @type {(application: string, id: string) => Promise<Api.Metric[]>} */
async function metrics(application, id) {
  try {
    const target = path`/ws/v2/timeline/apps/${application}/containers/${id}`;
    return (await get(target, { fields: "METRICS", metricslimit: POINTS_MAX })).metrics;
  } catch (error) {
    // A new container reaches the timeline late. The rest of the page shows any other error.
    if (error instanceof Problem && !error.isTransient) return [];
    throw error;
  }
}
