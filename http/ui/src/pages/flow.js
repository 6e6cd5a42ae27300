import { getEntities, path } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, dateTime, duration } from "../core/format.js";
import { live } from "../core/live.js";
import { MILLISECONDS } from "../core/units.js";
import { href, hrefWith, parameter } from "../core/view.js";
import { columnChart } from "../parts/charts.js";
import { link } from "../parts/links.js";
import { latestValue, metricDisplay } from "../parts/metrics.js";
import { describeRun } from "../parts/runs.js";
import { badge, toneOf } from "../parts/state.js";
import { pager, table } from "../parts/table.js";
import { card, heading, sideBySide } from "../parts/text.js";

/** More charts than this are drawn only on request, because they make the page slow. */
const CHARTS_MAX = 100;

/** @typedef {import("../parts/runs.js").Run} Run */

/** @type {(user: string, flow: string) => Content} */
export function flowPage(user, flow) {
  async function load() {
    const query = { fields: "METRICS", cursor: parameter("cursor"), limit: 50 };
    const { items, next } = await getEntities(path`/users/${user}/flows/${flow}/runs`, query);
    return { items: await Promise.all(items.map((run) => describeRun(user, flow, run))), next };
  }
  return [
    heading(flow, { breadcrumbs: [link("Flows", ["flows"]), user] }),
    live(load, (page) => [
      page.items.length > 0 && charts(page.items.toReversed()),
      card("Runs", [list(page.items), pager(page)]),
    ]),
  ];
}

/** @param {Run[]} runs */
function charts(runs) {
  /** @type {(title: string, unit: import("../core/units.js").Unit, valueOf: (run: Run) => number | undefined) => Content} */
  function chart(title, unit, valueOf) {
    const columns = runs.map((run) => ({
      label: run.number,
      value: valueOf(run),
      href: href(run.path),
      tone: toneOf(run.state),
    }));
    return card(title, columnChart(columns, unit));
  }
  const ids = [...new Set(runs.flatMap((run) => run.metrics.map((it) => it.id)))];
  const shown = parameter("charts") === "all" ? ids : ids.slice(0, CHARTS_MAX);
  const metricCharts = shown.map((id) => {
    const { title, unit } = metricDisplay(id);
    return chart(
      title,
      unit,
      (run) => run.metrics.filter((it) => it.id === id).map(latestValue)[0],
    );
  });
  return [
    sideBySide(
      chart("Duration", MILLISECONDS, (run) => run.duration),
      metricCharts,
    ),
    shown.length < ids.length &&
      h("a", { href: hrefWith({ charts: "all" }) }, `Show all ${count(ids.length)} metrics`),
  ];
}

/** @param {Run[]} runs */
function list(runs) {
  return table(runs, {
    key: (it) => it.id,
    empty: "No runs.",
    columns: [
      ["Run", (it) => link(it.number, it.path)],
      ["State", (it) => badge(it.state)],
      ["Version", ({ info }) => info.SYSTEM_INFO_FLOW_VERSION],
      ["Applications", ({ info }) => count(info.SYSTEM_INFO_APPLICATIONS), "number"],
      ["Submitted", (it) => dateTime(it.createdtime), "number"],
      ["Duration", (it) => it.duration != null && duration(it.duration), "number"],
    ],
  });
}
