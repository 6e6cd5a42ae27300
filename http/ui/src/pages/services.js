import { getPage } from "../core/api.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { badServiceFiles } from "../parts/bad-service-files.js";
import { readyMeter } from "../parts/bars.js";
import { link, userLink } from "../parts/links.js";
import { badge, hasEnded } from "../parts/state.js";
import { pager, table } from "../parts/table.js";
import { card, chips, heading, subline } from "../parts/text.js";

export function servicesPage() {
  return [
    heading("Services"),
    badServiceFiles(),
    live(() => getPage("/v1/services", { cursor: parameter("cursor"), limit: 100 }), list),
  ];
}

/** @param {Api.Page<Api.Service>} page */
function list(page) {
  /** @type {(service: Api.Service, which: "ready" | "wanted") => number} */
  const total = ({ components }, which) => components.reduce((sum, it) => sum + it[which], 0);
  const services = table(page.items, {
    key: (it) => `${it.user}/${it.name}`,
    empty: "No services. Try: heddle service create SPEC",
    columns: [
      [
        "Service",
        (it) => [
          link(it.name, ["services", it.user, it.name]),
          it.system && subline("System service"),
        ],
      ],
      ["State", (it) => [badge(it.state), subline(it.diagnostics)]],
      ["User", (it) => userLink(it.user)],
      ["Version", (it) => [it.version, it.upgrade && subline(`Upgrading to ${it.upgrade}`)]],
      ["Components", (it) => chips(it.components.map(({ name }) => name))],
      ["Instances", (it) => !hasEnded(it) && readyMeter(total(it, "ready"), total(it, "wanted"))],
    ],
  });
  return card("", [services, pager(page)]);
}
