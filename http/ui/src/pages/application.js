import { get, getPage, path, Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, dateTime, duration, memory, resources, runTime } from "../core/format.js";
import { currentUser } from "../core/identity.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { progressMeter } from "../parts/bars.js";
import { containerName, failedContainer, mainContainer, roleIn } from "../parts/containers.js";
import { outputsCard } from "../parts/files.js";
import { gantt } from "../parts/gantt.js";
import { confirmAndKill } from "../parts/kill.js";
import { containerLink, link, queueLink, userLink } from "../parts/links.js";
import { logCard } from "../parts/log-card.js";
import { masterPageButton, trackingUrl } from "../parts/master-link.js";
import { applicationState, badge } from "../parts/state.js";
import { pager, table } from "../parts/table.js";
import { tabs } from "../parts/tabs.js";
import { card, chips, definitionList, heading, notice } from "../parts/text.js";

const PAGE_ITEMS = 200;
const OUTPUTS_SHOWN = 20;

/** @param {string} id */
export function applicationPage(id) {
  const target = path`/v1/applications/${id}`;
  /**
   * The containers whose log may be shown. Each is chosen once, so that the log switches only to
   * show a failure or a new master.
   * @type {{failed?: Api.Container, main?: Api.Container}}
   */
  const chosen = {};

  async function load() {
    const show = parameter("containers");
    const filter = show === "failed" ? { failed: "true" } : { state: show };
    /** @type {[Api.Application, Api.Explanation, Api.Page<Api.Container>, Api.Identity]} */
    const [application, { obstacle }, containers, identity] = await Promise.all([
      get(target),
      get(`${target}/explain`),
      getPage(`${target}/containers`, {
        ...filter,
        cursor: parameter("cursor"),
        limit: PAGE_ITEMS,
      }),
      currentUser(),
    ]);
    chosen.failed ??= await failedContainer(application);
    const master = application.master?.attempts.at(-1)?.container;
    if (master && master !== chosen.main?.id) chosen.main = undefined;
    chosen.main ??= await mainContainer(application, containers.items);
    return { application, obstacle, containers, identity, outputs: await outputsOf(target) };
  }

  const page = live(load, ({ application, obstacle, containers, identity, outputs }) => {
    const { name, finished_at, master } = application;
    async function onclick() {
      await confirmAndKill(application, await currentUser());
      page.refresh();
    }
    /** @type {(container: Api.Container | undefined, hasFailed: boolean) => Content} */
    const logOf = (container, hasFailed) =>
      container &&
      logCard(`Log of ${containerName(container, roleIn(application, container))}`, container.id, {
        hasFailed,
        aside: containerLink(container.id, "Container"),
      });
    return [
      heading(name || id, {
        breadcrumbs: [link("Applications", ["applications"]), id],
        status: badge(applicationState(application)),
        actions: [
          masterPageButton(application, identity),
          finished_at === null &&
            h("button", { class: "danger", "data-key": "kill", onclick }, "Kill"),
        ],
      }),
      diagnostics(application, obstacle),
      application.image_pull && notice("warn", application.image_pull),
      logOf(chosen.failed, true),
      obstacle &&
        notice(
          "warn",
          h("h2", {}, "Why it waits"),
          [`${obstacle.detail}.`, obstacle.remedy].map((it) =>
            h("p", { class: "capitalized" }, it),
          ),
        ),
      card("", summary(application)),
      outputsCard(id, outputs),
      master && card("Attempts", attempts(master.attempts)),
      card(
        "Containers",
        [gantt(application, containers.items), pager(containers)],
        tabs("containers", { All: "", Running: "RUNNING", Failed: "failed", Ended: "COMPLETE" }),
      ),
      !chosen.failed && logOf(chosen.main, false),
    ];
  });
  return page;
}

/**
 * The rest of the page is shown even if the application's shard is down.
 * @param {string} target
 * @returns {Promise<Api.Page<Api.TaskOutputs>>}
 */
const outputsOf = (target) =>
  get(`${target}/outputs`, { limit: OUTPUTS_SHOWN }).catch((error) => {
    if (error instanceof Problem) return { items: [], next: null };
    throw error;
  });

/** @type {(application: Api.Application, obstacle: Api.Explanation["obstacle"]) => Content} */
function diagnostics({ diagnostics, final_status, tasks, master }, obstacle) {
  const hasFailure = master
    ? master.attempts.some((attempt) => attempt.state === "FAILED")
    : tasks.failed > 0;
  const isBad = final_status === "FAILED" || (hasFailure && final_status === "UNDEFINED");
  // Without a failure, the diagnostics of an application that waits only repeat the obstacle.
  return (isBad || !obstacle) && diagnostics && notice(isBad ? "bad" : "warn", diagnostics);
}

/** @param {Api.Application} it */
function summary(it) {
  const memoryPeaks = it.peaks.map(({ memory_mb, requested }) =>
    h("div", {}, `${memory(memory_mb)} of ${memory(requested.memory_mb)}`),
  );
  return definitionList({
    User: userLink(it.user),
    Queue: queueLink(it.queue),
    Type: it.master?.options.type,
    Service: it.service && it.finished_at === null && link(it.name, ["services", it.user, it.name]),
    Priority: it.priority,
    Submitted: dateTime(it.submitted_at),
    Ended: it.finished_at ? dateTime(it.finished_at) : null,
    "Ran for": runTime(it),
    "Times out": it.finished_at === null && it.expires_at && dateTime(it.expires_at),
    "Time limit": it.time_limit_seconds && duration(it.time_limit_seconds * 1000),
    [it.master ? "Master" : "Each task"]:
      it.task_resources.memory_mb > 0 && resources(it.task_resources),
    Image: it.images.length > 0 && it.images.map((image) => h("div", {}, image)),
    "Peak memory": memoryPeaks.length > 0 && memoryPeaks,
    Progress: progressMeter(it),
    Preempted: it.containers_preempted > 0 && count(it.containers_preempted),
    "Tracking URL": trackingUrl(it),
    Tags: chips(it.tags),
  });
}

/** @param {Api.Attempt[]} all */
function attempts(all) {
  return table(all, {
    key: (it) => it.id,
    columns: [
      ["Attempt", (it) => `Attempt ${Number(it.id.split("_").at(-1))}`],
      ["State", (it) => badge(it.state)],
      ["Master", (it) => it.container && containerLink(it.container, "Container and log")],
      ["Started", (it) => dateTime(it.started_at), "number"],
      ["Ran for", runTime, "number"],
      ["Diagnostics", (it) => it.diagnostics, "wide"],
    ],
  });
}
