import { memory } from "../core/format.js";
import { link, nodeLink } from "./links.js";
import { badge } from "./state.js";
import { table } from "./table.js";
import { card, chips, subline } from "./text.js";

export const VOLUMES_SHOWN_MAX = 1000;

/**
 * @param {Api.InstanceVolumes[]} volumes
 * @param {"node" | "service"} shared What all the volumes have in common, and so is not shown.
 */
export function volumesCard(volumes, shared) {
  const list = table(volumes, {
    key: (it) => `${it.node}/${it.path}`,
    columns: [
      ["Instance", (it) => it.instance],
      ["State", (it) => badge(it.state)],
      shared === "node"
        ? [
            "Service",
            (it) => [link(it.service, ["services", it.user, it.service]), subline(it.path)],
          ]
        : ["Node", (it) => [nodeLink(it.node), subline(it.path)]],
      ["Volumes", (it) => chips(it.names)],
      ["Size", (it) => it.size_mb > 0 && memory(it.size_mb), "number"],
    ],
  });
  return volumes.length > 0 && card("Volumes", list);
}
