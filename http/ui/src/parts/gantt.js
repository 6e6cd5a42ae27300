// A table of an application's containers, with each lifetime drawn on a common time axis.

import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { dateTime, percent, runTime } from "../core/format.js";
import { containerName, roleIn } from "./containers.js";
import { containerLink, nodeLink } from "./links.js";
import { badge, containerState, toneOf } from "./state.js";
import { table } from "./table.js";

/** @type {(application: Api.Application, containers: Api.Container[]) => HTMLElement} */
export function gantt(application, containers) {
  const start = Math.min(...containers.map((it) => it.started_at));
  const end = Math.max(...containers.map((it) => it.finished_at ?? Math.max(now(), it.started_at)));
  const axis =
    containers.length > 0 &&
    h(
      "div",
      { class: "axis" },
      [start, end].map((it) => h("span", {}, dateTime(it))),
    );

  /** @param {Api.Container} it */
  function lifetimeBar(it) {
    const [left, width] = [it.started_at - start, (it.finished_at ?? end) - it.started_at];
    const style = `left: ${percent(left, end - start)}; width: ${percent(width, end - start)}`;
    const title = `From ${dateTime(it.started_at)}. ${it.diagnostics}`;
    return h(
      "div",
      { class: "lane", title },
      h("span", { class: toneOf(containerState(it)), style }),
    );
  }

  return h(
    "div",
    { class: "gantt" },
    table(containers, {
      key: (it) => it.id,
      empty: "No containers.",
      columns: [
        ["Container", (it) => containerLink(it.id, containerName(it, roleIn(application, it)))],
        ["State", (it) => badge(containerState(it))],
        ["Node", (it) => nodeLink(it.node)],
        ["Ran for", runTime, "number"],
        [axis, lifetimeBar, "wide"],
      ],
    }),
  );
}
