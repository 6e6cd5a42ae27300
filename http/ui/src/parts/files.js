// What the file store holds: an application's outputs, and each user's share.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { downloadLink } from "./download.js";
import { containerLink, userLink } from "./links.js";
import { table } from "./table.js";
import { card } from "./text.js";

/** The overview lists this many users. `heddle files status` lists all. */
const LARGEST_USERS = 5;

/** @type {(id: string, outputs: Api.Page<Api.TaskOutputs>) => Content} */
export const outputsCard = (id, { items, next }) =>
  items.length > 0 &&
  card("Outputs", [
    table(items, {
      key: (it) => it.container,
      columns: [
        ["Task", (it) => containerLink(it.container, `Task ${it.task_index}`)],
        ["Size", (it) => bytes(it.size), "number"],
        [
          "Files",
          ({ container }) =>
            downloadLink(
              "Download tar",
              path`/v1/containers/${container}/outputs`,
              `${container}-outputs.tar`,
            ),
        ],
      ],
    }),
    h(
      "p",
      {},
      next && "These are only the first. ",
      h("code", {}, `heddle cp ${id} DEST`),
      " fetches the outputs of all tasks.",
    ),
  ]);

/** @param {Api.FileStore} store */
export function fileStoreCard({ used, users, limit_bytes, quota_bytes }) {
  const total = (/** @type {Api.FileUsage} */ it) =>
    it.input_bytes + it.output_bytes + it.log_bytes;
  const rows = [
    { user: "", used, limit: limit_bytes },
    ...users
      .map((it) => ({ ...it, limit: quota_bytes }))
      .sort((a, b) => total(b.used) - total(a.used))
      .slice(0, LARGEST_USERS),
  ];
  return card(
    "File store",
    table(rows, {
      key: (it) => it.user,
      columns: [
        ["User", (it) => (it.user ? userLink(it.user) : "All users")],
        ["Inputs", (it) => bytes(it.used.input_bytes), "number"],
        ["Outputs", (it) => bytes(it.used.output_bytes), "number"],
        ["Logs", (it) => bytes(it.used.log_bytes), "number"],
        ["Total", (it) => bytes(total(it.used)), "number"],
        ["Limit", (it) => (it.limit === null ? "None" : bytes(it.limit)), "number"],
      ],
    }),
  );
}
