// The cluster's time. Ages are measured against it, because the browser's clock may be wrong.

/** Cluster time minus `performance.now()`. The browser's clock is used until the first reply. */
let offset = Date.now() - performance.now();

/** @param {number} time The cluster's time, from a reply that has just arrived. */
export function setClusterTime(time) {
  offset = time - performance.now();
}

export const now = () => Math.round(performance.now() + offset);
