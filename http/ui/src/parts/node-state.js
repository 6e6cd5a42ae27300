// Explains the states in which a node takes no work.

import { dateTime } from "../core/format.js";

/**
 * Returns sentences that say why the node is in its state, which are empty for a running node.
 * @param {Api.Node} node
 */
export function whyOutOfService({ state, since, trouble, drain_deadline }) {
  const at = dateTime(since);
  const deadline = drain_deadline
    ? `What still runs at ${dateTime(drain_deadline)} is stopped.`
    : "No deadline is pending.";
  /** @type {Record<string, string>} */
  const reasons = {
    LOST: `Its agent stopped answering, so the node was declared lost at ${at}.`,
    SHUTDOWN: `Its agent was shut down at ${at}.`,
    CORDONED: `An admin cordoned it at ${at}.`,
    DRAINING: `A drain was requested at ${at}. ${deadline}`,
    DECOMMISSIONING: `A drain to decommission it was requested at ${at}. ${deadline}`,
    DECOMMISSIONED: `It was decommissioned at ${at}.`,
  };
  return [reasons[state], trouble && `It is unhealthy: ${trouble}`].filter(Boolean).join(" ");
}
