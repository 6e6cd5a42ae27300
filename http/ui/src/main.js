// Shows the page that the address names, or else the form that asks for a token.

import { h } from "./core/dom.js";
import { restorePlace, savePlace } from "./core/scroll.js";
import { currentView } from "./core/view.js";
import { applicationPage } from "./pages/application.js";
import { applicationsPage } from "./pages/applications.js";
import { containerPage } from "./pages/container.js";
import { flowPage } from "./pages/flow.js";
import { flowsPage } from "./pages/flows.js";
import { masterPage } from "./pages/master-page.js";
import { nodePage } from "./pages/node.js";
import { nodesPage } from "./pages/nodes.js";
import { overviewPage } from "./pages/overview.js";
import { queuesPage } from "./pages/queues.js";
import { runPage } from "./pages/run.js";
import { schedulesPage } from "./pages/schedules.js";
import { servicePage } from "./pages/service.js";
import { servicesPage } from "./pages/services.js";
import { namePage, tokenPage } from "./pages/sign-in.js";
import { usagePage } from "./pages/usage.js";
import { header, highlightSection } from "./parts/header.js";
import { listenForShortcuts } from "./parts/shortcuts.js";
import { outageBanner } from "./parts/outage.js";
import { heading } from "./parts/text.js";

/**
 * The page for each path pattern. A page receives the segments that match `*` as arguments.
 * @type {Record<string, (...names: string[]) => Content>}
 */
const PAGES = {
  "": overviewPage,
  queues: queuesPage,
  applications: applicationsPage,
  "applications/*": applicationPage,
  "applications/*/*": containerPage,
  "page/*": masterPage,
  nodes: nodesPage,
  "nodes/*": nodePage,
  services: servicesPage,
  "services/*/*": servicePage,
  schedules: schedulesPage,
  flows: flowsPage,
  "flows/*/*": flowPage,
  "flows/*/*/*": runPage,
  usage: usagePage,
  user: namePage,
};

const main = h("main", { tabindex: -1 });

function showView() {
  const { path } = currentView();
  const [section = "", ...names] = path;
  const pattern = [section, ...names.map(() => "*")].join("/");
  const page = Object.hasOwn(PAGES, pattern) ? PAGES[pattern] : () => heading("No such page");
  document.title = [names.at(-1) ?? section, "Heddle"].filter(Boolean).join(" · ");
  highlightSection(section);
  show(page(...names));
}

/** @param {Content} page */
function show(page) {
  main.replaceChildren(h("div", { class: "stack" }, page));
  restorePlace(main);
  // Move the focus, so that keyboard and screen reader users start at the top of the new page.
  const field = /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]"));
  (field ?? main).focus({ preventScroll: true });
}

addEventListener("hashchange", ({ oldURL }) => {
  savePlace(oldURL);
  showView();
});
addEventListener("unauthenticated", () => {
  if (!main.querySelector("[name=token]")) show(tokenPage());
});

document.body.append(header(main), ...outageBanner(), main);
listenForShortcuts();
showView();
