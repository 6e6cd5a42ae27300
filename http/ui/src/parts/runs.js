// The state and duration of a flow's run.

import { get, path } from "../core/api.js";
import { now } from "../core/clock.js";

/** @typedef {Api.Entity & {number: string, path: string[], state: string, duration?: number}} Run */

/** @type {(user: string, flow: string, run: Api.Entity) => Promise<Run>} */
export async function describeRun(user, flow, run) {
  const { id, info, createdtime } = run;
  // The number in `info` may be too large for JavaScript.
  const number = id.slice(id.lastIndexOf("/") + 1);
  const described = { ...run, number, path: ["flows", user, flow, number] };
  if (info.SYSTEM_INFO_UNFINISHED_APPLICATIONS === 0) {
    const result = info.SYSTEM_INFO_FLOW_RUN_RESULT;
    const state = result === "UNDEFINED" ? "FINISHED" : result;
    return { ...described, state, duration: info.SYSTEM_INFO_FLOW_RUN_DURATION };
  }
  // A run's totals do not say whether its unfinished applications run or wait.
  const running = await get(path`/ws/v2/timeline/users/${user}/flows/${flow}/runs/${number}/apps`, {
    infofilters: "YARN_APPLICATION_STATE eq RUNNING",
    limit: 1,
  });
  return running.length > 0
    ? { ...described, state: "RUNNING", duration: now() - createdtime }
    : { ...described, state: "WAITING" };
}
