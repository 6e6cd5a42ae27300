// Shows states as coloured badges.

import { h } from "../core/dom.js";

/** The states of each colour. Any other state is transitional, and is shown as `warn`. */
const TONES = Object.entries({
  good: ["SUCCEEDED", "STABLE", "READY", "SERVING", "HEALTHY", "ATTACHED", "CURRENT"],
  busy: ["RUNNING", "LAUNCHED", "LEADER"],
  bad: [
    "FAILED",
    "LOST",
    "UNHEALTHY",
    "DOWN",
    "OVER_LIMIT",
    "OVER_TIME_LIMIT",
    "HUNG",
    "NO_LEADER",
    "CRASHING",
  ],
  idle: ["FINISHED", "KILLED", "STOPPED", "SHUTDOWN", "DECOMMISSIONED", "NEVER_STARTED", "EARLIER"],
});

/** The state for exit status 0 and for YARN's own statuses. Any other status means FAILED. */
const EXIT_STATES = new Map([
  [0, "SUCCEEDED"],
  [-100, "LOST"],
  [-102, "PREEMPTED"],
  [-104, "OVER_LIMIT"],
  [-105, "STOPPED"],
  [-106, "KILLED"],
  [-107, "STOPPED"],
  [-110, "OVER_TIME_LIMIT"],
  [-111, "HUNG"],
  [-112, "OUTPUTS_NOT_KEPT"],
]);

/** @param {string} state */
export const toneOf = (state) => TONES.find(([, all]) => all.includes(state))?.[0] ?? "warn";

/** @param {string} state */
export const stateName = (state) =>
  state[0].toUpperCase() + state.slice(1).toLowerCase().replaceAll("_", " ");

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${toneOf(state)}` }, stateName(state));

/**
 * Returns the state to display. FINISHED is replaced by the final status, and ACCEPTED by WAITING,
 * because YARN's names hide those facts.
 * @param {Pick<Api.Application, "state" | "final_status">} application
 */
export function applicationState({ state, final_status }) {
  if (state === "ACCEPTED") return "WAITING";
  return state === "FINISHED" && final_status !== "UNDEFINED" ? final_status : state;
}

/** @param {Api.Container} container */
export function containerState({ launched, finished_at, exit_status }) {
  if (!launched) return finished_at === null ? "NOT_STARTED" : "NEVER_STARTED";
  return finished_at === null ? "RUNNING" : (EXIT_STATES.get(exit_status ?? NaN) ?? "FAILED");
}

/** @param {Api.Service} service */
export const hasEnded = ({ state }) => ["STOPPED", "FAILED", "SUCCEEDED"].includes(state);
