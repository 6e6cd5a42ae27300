// Links to the page that an application's master serves, such as Spark's UI.

import { h } from "../core/dom.js";
import { isAuthenticated } from "../core/identity.js";
import { externalLink, link } from "./links.js";

/** Frameworks, by a word in the application type that they register. */
const FRAMEWORKS = ["Spark", "Flink", "MapReduce", "Tez"];

/**
 * Returns a button that opens the master's page, or its history once the master has ended. Returns
 * nothing while there is no such page.
 * @type {(application: Api.Application, identity: Api.Identity) => Content}
 */
export function masterPageButton({ id, master }, identity) {
  const attempt = master?.attempts.at(-1);
  if (!master || !attempt?.page_url) return null;
  const hasEnded = attempt.finished_at !== null;
  if (hasEnded && !attempt.final_tracking_url) return null;

  const framework = FRAMEWORKS.find((it) =>
    master.options.type.toLowerCase().includes(it.toLowerCase()),
  );
  const text = hasEnded
    ? `Open ${framework ?? "the master's"} history`
    : `Open ${framework ? `${framework} UI` : "the master's page"}`;
  // The user's credential is good only for the web UI, so the way to the page must start here.
  const anchor = isAuthenticated(identity)
    ? link(text, ["page", id])
    : externalLink(attempt.page_url, text);
  return h("span", { class: "primary-link", "data-key": "page" }, anchor);
}

/**
 * Returns the address that the master has registered. It is a link only if no proxy serves the page,
 * because a browser often cannot reach the nodes.
 * @param {Api.Application} application
 */
export function trackingUrl({ master }) {
  const attempt = master?.attempts.at(-1);
  const address = attempt?.finished_at ? attempt.final_tracking_url : attempt?.tracking_url;
  return address && (attempt?.page_url ? address : externalLink(address));
}
