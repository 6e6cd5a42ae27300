import { dateTime, runTime } from "../core/format.js";
import { progressMeter } from "./bars.js";
import { applicationLink, queueLink, userLink } from "./links.js";
import { applicationState, badge } from "./state.js";
import { table } from "./table.js";
import { subline } from "./text.js";

/**
 * @param {Api.Application[]} applications
 * @param {string} empty
 */
export function applicationTable(applications, empty) {
  return table(applications, {
    key: (it) => it.id,
    empty,
    columns: [
      ["Application", (it) => [applicationLink(it.id, it.name), subline(it.id)]],
      ["State", (it) => [badge(applicationState(it)), subline(it.diagnostics)]],
      ["User", (it) => userLink(it.user)],
      ["Queue", (it) => queueLink(it.queue)],
      ["Progress", (it) => progressMeter(it)],
      ["Submitted", (it) => dateTime(it.submitted_at), "number"],
      ["Ran for", runTime, "number"],
    ],
  });
}
