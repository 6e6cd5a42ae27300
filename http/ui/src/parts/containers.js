// What containers are called, and which container's log explains an application best.

import { get, getPageIfSupported, path } from "../core/api.js";
import { containerState } from "./state.js";

/** Hadoop's clients name an ask after its priority and size, which means nothing to a reader. */
const HADOOP_ASK = /^priority=-?\d+ id=/;
const FAILURES_COMPARED_MAX = 1000;

/** @type {(application: Api.Application, container: Api.Container) => Api.ContainerRole} */
export function roleIn({ master, service }, { id }) {
  if (!master) return service ? "INSTANCE" : "TASK";
  return master.attempts.some((attempt) => attempt.container === id) ? "MASTER" : "WORKER";
}

/** @type {(container: Api.Container, role: Api.ContainerRole) => string} */
export function containerName({ id, ask, task_index, task_attempt }, role) {
  const [attempt, number] = id.split("_").slice(-2).map(Number);
  const ofAttempt = attempt > 1 ? `, attempt ${attempt}` : "";
  if (role === "MASTER") return `Master${ofAttempt}`;
  if (role === "INSTANCE") return `${ask}-${task_index}`;
  if (role === "TASK")
    return `Task ${task_index}${task_attempt > 1 ? `, try ${task_attempt}` : ""}`;
  return `${ask && !HADOOP_ASK.test(ask) ? `${ask} ${task_index}` : `Container ${number}`}${ofAttempt}`;
}

/**
 * Returns the container that best explains the application's failure, if the application has one.
 * @param {Api.Application} application
 * @returns {Promise<Api.Container | undefined>}
 */
export async function failedContainer({ id, master, service, tasks, final_status, diagnostics }) {
  const hasFailed = final_status === "FAILED";
  if (master) {
    const { container } = master.attempts.at(-1) ?? {};
    return hasFailed && container ? getContainer(container) : undefined;
  }
  // A service replaces an instance that fails, so only the service's own failure counts.
  if (!hasFailed && (service || tasks.failed === 0)) return undefined;
  const query = { failed: "true", limit: FAILURES_COMPARED_MAX };
  /** @type {Api.Page<Api.Container>} */
  const { items } = await getPageIfSupported(path`/v1/applications/${id}/containers`, query);
  // The diagnostics name a task that failed for good. Another may have succeeded on a later try.
  return items.find((it) => diagnostics.includes(it.id)) ?? items.at(-1);
}

/**
 * Returns the container whose log is shown if nothing has failed: the master, or else a running one.
 * @param {Api.Application} application
 * @param {Api.Container[]} listed
 */
export async function mainContainer({ master }, listed) {
  const masterId = master?.attempts.at(-1)?.container;
  if (masterId) return listed.find((it) => it.id === masterId) ?? getContainer(masterId);
  const launched = listed.filter((it) => it.launched);
  return launched.find((it) => containerState(it) === "RUNNING") ?? launched.at(0);
}

/** @type {(id: string) => Promise<Api.Container>} */
const getContainer = (id) => get(path`/v1/containers/${id}`);
