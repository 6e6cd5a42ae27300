// Links to other views, and to addresses that users have given.

import { h } from "../core/dom.js";
import { href } from "../core/view.js";
import { breakable } from "./text.js";

/** @type {(text: Content, path: string[], query?: import("../core/api.js").Query) => HTMLElement} */
export const link = (text, path, query) => h("a", { href: href(path, query) }, breakable(text));

/** @param {string} name */
export const nodeLink = (name) => link(name, ["nodes", name]);

/** @param {string} queue */
export const queueLink = (queue) => link(queue, ["applications"], { queue });

/** @param {string} user */
export const userLink = (user) => link(user, ["applications"], { user });

/** @type {(id: string, text?: Content) => HTMLElement} */
export const applicationLink = (id, text) => link(text || id, ["applications", id]);

/** @param {string} container */
export function applicationOf(container) {
  const [cluster, sequence] = container.split("_").slice(-4);
  return `application_${cluster}_${sequence}`;
}

/** @type {(id: string, text?: Content) => HTMLElement} */
export const containerLink = (id, text = id) => link(text, ["applications", applicationOf(id), id]);

/**
 * Only http and https become links. Anything else could run a script, and is shown as text.
 * @param {string} address
 * @param {string} [text]
 */
export function externalLink(address, text = address) {
  const url = URL.canParse(address) ? new URL(address) : null;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") return address;
  return h("a", { href: url.href, target: "_blank", rel: "noopener noreferrer" }, text);
}
