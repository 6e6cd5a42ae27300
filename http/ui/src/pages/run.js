import { get, getEntities, path } from "../core/api.js";
import { count, dateTime, duration } from "../core/format.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { applicationLink, link, queueLink } from "../parts/links.js";
import { latestValues } from "../parts/metrics.js";
import { describeRun } from "../parts/runs.js";
import { applicationState, badge } from "../parts/state.js";
import { pager, table } from "../parts/table.js";
import { card, definitionList, heading, keyValueChips, subline } from "../parts/text.js";

/** @type {(user: string, flow: string, run: string) => Content} */
export function runPage(user, flow, run) {
  const target = path`/users/${user}/flows/${flow}/runs/${run}`;
  const filter = { fields: "INFO,METRICS", cursor: parameter("cursor"), limit: 50 };
  return [
    heading(`Run ${run}`, {
      breadcrumbs: [link("Flows", ["flows"]), user, link(flow, ["flows", user, flow])],
    }),
    live(async () => describeRun(user, flow, await get(`/ws/v2/timeline${target}`)), summary),
    live(() => getEntities(`${target}/apps`, filter), applications),
  ];
}

/** @param {import("../parts/runs.js").Run} run */
function summary({ info, createdtime, metrics, ...run }) {
  const about = definitionList({
    State: badge(run.state),
    Version: info.SYSTEM_INFO_FLOW_VERSION,
    Submitted: dateTime(createdtime),
    Duration: run.duration != null && duration(run.duration),
    Applications: count(info.SYSTEM_INFO_APPLICATIONS),
    "Yet to end": count(info.SYSTEM_INFO_UNFINISHED_APPLICATIONS),
  });
  return [
    card("", about),
    metrics.length > 0 && card("Totals", definitionList(latestValues(metrics))),
  ];
}

/** @param {Api.Page<Api.Entity>} page */
function applications(page) {
  /** @param {Api.Entity} application */
  const stateOf = ({ info }) =>
    applicationState({
      state: info.YARN_APPLICATION_STATE,
      final_status: info.YARN_APPLICATION_FINAL_STATUS,
    });
  const list = table(page.items, {
    key: (it) => it.id,
    columns: [
      [
        "Application",
        ({ id, info }) => [applicationLink(id, info.YARN_APPLICATION_NAME), subline(id)],
      ],
      ["State", (it) => badge(stateOf(it))],
      ["Queue", ({ info }) => queueLink(info.YARN_APPLICATION_QUEUE)],
      ["Metrics", (it) => keyValueChips(latestValues(it.metrics)), "wide"],
      ["Submitted", (it) => dateTime(it.createdtime), "number"],
    ],
  });
  return card("Applications", [list, pager(page)]);
}
