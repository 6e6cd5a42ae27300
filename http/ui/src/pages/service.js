import { get, getPage, path, Problem } from "../core/api.js";
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { count, dateTime } from "../core/format.js";
import { live } from "../core/live.js";
import { readyMeter } from "../parts/bars.js";
import { containerName, failedContainer } from "../parts/containers.js";
import {
  applicationLink,
  containerLink,
  externalLink,
  link,
  nodeLink,
  userLink,
} from "../parts/links.js";
import { logCard } from "../parts/log-card.js";
import { badge, hasEnded } from "../parts/state.js";
import { table } from "../parts/table.js";
import {
  aside,
  card,
  definitionList,
  heading,
  notice,
  sideBySide,
  subline,
} from "../parts/text.js";
import { VOLUMES_SHOWN_MAX, volumesCard } from "../parts/volumes.js";

/** As for the server, an instance has recovered once it has run for this long. */
const STABLE_RUN_MS = 10_000;

/** @typedef {{instance: string, container: string}} Crash */

/** @type {(user: string, name: string) => Content} */
export function servicePage(user, name) {
  async function load() {
    /** @type {[Api.Service, Api.Registry, Api.Page<Api.InstanceVolumes>]} */
    const [service, registry, volumes] = await Promise.all([
      get(path`/v1/services/${user}/${name}`),
      get(path`/v1/registry/${user}/${name}`),
      getPage("/v1/volumes", { user, service: name, limit: VOLUMES_SHOWN_MAX }),
    ]);
    const application = await applicationOf(service);
    return {
      service,
      registry,
      volumes,
      application,
      crash: await lastCrash(service, application),
    };
  }
  return live(load, ({ service, registry, volumes, application, crash }) => [
    heading(service.name, {
      breadcrumbs: [link("Services", ["services"]), service.user],
      status: badge(service.state),
    }),
    service.diagnostics &&
      notice(crash || service.state === "FAILED" ? "bad" : "warn", service.diagnostics),
    service.warnings.map((it) => notice("warn", it)),
    crash &&
      logCard(`Last crash of ${crash.instance}`, crash.container, {
        hasFailed: true,
        aside: containerLink(crash.container, "Container"),
      }),
    card("", summary(service, application)),
    sideBySide(card("Components", components(service)), card("Versions", versions(service))),
    card("Instances", instances(service, registry)),
    volumesCard(volumes.items, "service"),
  ]);
}

/**
 * Returns the application of the service's latest run, unless its history has expired.
 * @param {Api.Service} service
 * @returns {Promise<Api.Application | null>}
 */
async function applicationOf({ application }) {
  try {
    return application && (await get(path`/v1/applications/${application}`));
  } catch (error) {
    if (error instanceof Problem && !error.isTransient) return null;
    throw error;
  }
}

/** @param {Api.Instance} instance */
const isCrashing = ({ state, early_exits, started_at }) =>
  early_exits > 0 && state !== "SUCCEEDED" && now() - (started_at ?? now()) < STABLE_RUN_MS;

/** @type {(service: Api.Service, application: Api.Application | null) => Promise<Crash | undefined>} */
async function lastCrash({ state, instances }, application) {
  const crashed = instances.find((it) => isCrashing(it) || it.state === "FAILED");
  if (crashed?.previous_container) {
    return { instance: crashed.name, container: crashed.previous_container };
  }
  // A service that has ended has no instances any more.
  const failed = state === "FAILED" && application ? await failedContainer(application) : undefined;
  return failed && { instance: containerName(failed, "INSTANCE"), container: failed.id };
}

/** @type {(service: Api.Service, application: Api.Application | null) => HTMLElement} */
function summary(service, application) {
  // The address of a service that has ended leads nowhere, and nor does one with a placeholder.
  const quicklinks = Object.entries(service.quicklinks).map(([name, url]) =>
    h(
      "div",
      {},
      aside(name),
      " ",
      hasEnded(service) || url.includes("${") ? url : externalLink(url),
    ),
  );
  return definitionList({
    User: userLink(service.user),
    Version: service.version,
    Application: application && applicationLink(application.id),
    Links: quicklinks.length > 0 && quicklinks,
  });
}

/** @param {Api.Service} service */
function components(service) {
  return table(service.components, {
    key: (it) => it.name,
    columns: [
      ["Component", (it) => it.name],
      ["State", (it) => badge(componentState(service, it))],
      [
        "Instances",
        (it) => [
          !hasEnded(service) && readyMeter(it.ready, it.wanted),
          Object.entries(it.missed_nodes).map(([node, why]) => subline(`Not on ${node}: ${why}`)),
        ],
      ],
    ],
  });
}

/**
 * Returns the state to display. YARN's FLEXING covers every reason for having too few instances.
 * @type {(service: Api.Service, component: Api.Component) => string}
 */
function componentState(service, { name, state }) {
  if (hasEnded(service)) return service.state;
  const own = service.instances.filter((it) => it.name.replace(/-\d+$/, "") === name);
  if (["FLEXING", "STABLE"].includes(state) && own.some(isCrashing)) return "CRASHING";
  return state === "FLEXING" && service.state !== "FLEX" ? "NOT_READY" : state;
}

/** @param {Api.Service} service */
function versions({ state, version, upgrade, earlier_versions, awaits_promotion, instances }) {
  const progress = state === "CANCEL_UPGRADING" ? "ROLLING_BACK" : "ROLLING_OUT";
  const next = awaits_promotion ? "AWAITS_PROMOTION" : progress;
  const rows = [
    ...(upgrade === null ? [] : [{ version: upgrade, state: next }]),
    { version, state: "CURRENT" },
    ...earlier_versions.map((version) => ({ version, state: "EARLIER" })),
  ];
  /** @param {string} version */
  const running = (version) => instances.filter((it) => it.version === version).length;
  return table(rows, {
    key: (it) => `${it.state} ${it.version}`,
    columns: [
      ["Version", (it) => it.version],
      ["State", (it) => badge(it.state)],
      ["Instances", (it) => it.state !== "EARLIER" && count(running(it.version)), "number"],
    ],
  });
}

/** @type {(service: Api.Service, registry: Api.Registry) => HTMLElement} */
function instances(service, registry) {
  const endpoints = new Map(
    registry.instances.map(({ name, host, ports }) => [
      name,
      Object.entries(ports).map(([port, number]) =>
        h(
          "div",
          {},
          aside(port),
          " ",
          h("code", {}, `${host.includes(":") ? `[${host}]` : host}:${number}`),
        ),
      ),
    ]),
  );
  return table(service.instances, {
    key: (it) => it.name,
    empty: "No instances.",
    columns: [
      ["Instance", instanceLink],
      ["State", (it) => [badge(it.state), subline(it.diagnostics)]],
      ["Endpoints", (it) => endpoints.get(it.name)],
      ["Node", (it) => it.node && nodeLink(it.node)],
      ["Version", (it) => it.version],
      [
        "Restarts",
        (it) => [
          it.restarts,
          it.previous_container &&
            h("small", {}, containerLink(it.previous_container, "Previous log")),
        ],
        "number",
      ],
      ["Started", (it) => it.started_at && dateTime(it.started_at), "number"],
    ],
  });
}

/**
 * Links to the container that has the instance's latest log. An instance that waits to start again
 * may already have its next container, which has no log yet.
 * @param {Api.Instance} instance
 */
function instanceLink({ name, started_at, container, previous_container }) {
  const latest = started_at === null ? previous_container : container;
  return latest ? containerLink(latest, name) : name;
}
