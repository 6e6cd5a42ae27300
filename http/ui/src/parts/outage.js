// The banner that appears while the page shows stale data.

import { cluster, request } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { LivePart, outages } from "../core/live.js";
import { externalLink } from "./links.js";

const PROBE_INTERVAL_MS = 1500;
const PROBE_TIMEOUT_MS = 3000;

export function outageBanner() {
  const banner = h("div", { class: "outage capitalized", role: "status" });
  addEventListener("outage", () => {
    const [problem] = outages.values();
    patch(
      banner,
      problem && [
        `${problem.message}. What you see may be old. Trying again…`,
        problem.status === 0 && otherServerLinks(),
      ],
    );
  });
  return [banner, new LivePart(probeServer)];
}

/**
 * Checks that the server answers. Other requests cannot show that quickly, because a server may
 * rightly hold them for a long time.
 * @type {import("../core/live.js").RefreshStep}
 */
async function probeServer(part) {
  await request("/healthz", {}, { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
  // Behind a load balancer, other parts may still be waiting for the server that has frozen.
  if (outages.has(part)) {
    for (const other of document.querySelectorAll("main live-part")) {
      /** @type {LivePart} */ (other).refresh();
    }
  }
  return PROBE_INTERVAL_MS;
}

/** Links to this view on the other servers, which refuse cross-origin requests from this page. */
function otherServerLinks() {
  const others = cluster.servers.map((url) => url.trim()).filter((url) => url !== location.origin);
  const links = others.map((url) => [" ", externalLink(`${url}/${location.hash}`, url)]);
  return others.length > 0 && [" This view is also at", links];
}
