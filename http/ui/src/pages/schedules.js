// Schedules, with the notices that have yet to arrive and the names of the user's secrets.

import { getPageIfSupported } from "../core/api.js";
import { dateTime } from "../core/format.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { applicationLink, link, userLink } from "../parts/links.js";
import { badge } from "../parts/state.js";
import { pager, table } from "../parts/table.js";
import { aside, breakable, card, heading, subline } from "../parts/text.js";

const ROWS_MAX = 100;

export function schedulesPage() {
  const [limit, cursor] = [ROWS_MAX, parameter("cursor")];
  return [
    heading("Schedules"),
    live(() => getPageIfSupported("/v1/schedules", { cursor, limit }), schedules),
    live(() => getPageIfSupported("/v1/notices", { limit }), notices),
    live(() => getPageIfSupported("/v1/secrets", { limit }), secrets),
  ];
}

/** @param {Api.Page<Api.Schedule>} page */
function schedules(page) {
  const rows = table(page.items, {
    key: (it) => `${it.user}/${it.name}`,
    empty: "No schedules. Try: heddle schedule create NAME --cron @daily -- COMMAND",
    columns: [
      ["Schedule", (it) => link(it.name, ["flows", it.user, it.name])],
      ["User", (it) => userLink(it.user)],
      ["Cron", (it) => [it.cron, subline(it.timezone)]],
      ["Next time", (it) => (it.next_at === null ? badge("PAUSED") : dateTime(it.next_at))],
      ["Last time", ({ recent }) => recent.length > 0 && outcome(recent[0])],
    ],
  });
  return card("", [rows, pager(page)]);
}

/** @param {Api.ScheduledTime} time */
function outcome({ time, application, final_status, reason }) {
  const pending = application ? "RUNNING" : "SKIPPED";
  return [
    badge(final_status === "UNDEFINED" ? pending : final_status),
    " ",
    application ? applicationLink(application, dateTime(time)) : dateTime(time),
    subline(reason),
  ];
}

/** @param {Api.Page<Api.PendingNotice>} page */
function notices({ items, next }) {
  const rows = table(items, {
    key: (it) => it.notice.id,
    empty: "",
    columns: [
      [
        "Job",
        ({ notice: { application, name } }) =>
          application ? applicationLink(application, name) : breakable(name),
      ],
      ["User", (it) => userLink(it.notice.user)],
      ["Tries", (it) => [it.tries, subline(it.error)]],
      ["Next try", (it) => dateTime(it.next_try_at)],
    ],
  });
  return items.length > 0 && card("Unsent notices", rows, next && aside(`The first ${ROWS_MAX}`));
}

/** @param {Api.Page<Api.SecretInfo>} page */
function secrets({ items, next }) {
  const rows = table(items, {
    key: (it) => `${it.owner}/${it.name}`,
    empty: "",
    columns: [
      ["Secret", (it) => breakable(it.name)],
      ["Owner", (it) => breakable(it.owner)],
      ["Set", (it) => [dateTime(it.set_at), subline(`by ${it.set_by}`)]],
    ],
  });
  return items.length > 0 && card("Secrets", rows, next && aside(`The first ${ROWS_MAX}`));
}
