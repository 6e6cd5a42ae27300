// The bar at the top of the page: the cluster's name, the section links, the theme switch and the
// current user.

import { get, token } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { currentUser, isAuthenticated } from "../core/identity.js";
import { LivePart } from "../core/live.js";
import { showShortcuts } from "./shortcuts.js";
import { link } from "./links.js";

const SECTIONS = [
  "Overview",
  "Queues",
  "Applications",
  "Nodes",
  "Services",
  "Schedules",
  "Flows",
  "Usage",
];
const THEME_KEY = "theme";

const links = SECTIONS.map((name, index) => link(name, index === 0 ? [] : [name.toLowerCase()]));

/** @param {HTMLElement} main */
export function header(main) {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
  const user = new LivePart(showCurrentUser);
  addEventListener("identity", () => user.refresh());
  return h(
    "header",
    {},
    h("button", { class: "skip", onclick: () => main.focus() }, "Skip to the page"),
    h(
      "span",
      { class: "brand" },
      h("img", { src: "/ui/icon.svg", alt: "" }),
      "Heddle",
      new LivePart(showClusterName),
    ),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "div",
      { class: "actions" },
      h("button", { id: "keys", onclick: showShortcuts }, "Keys"),
      h("button", { id: "theme", onclick: switchTheme }, "Theme"),
      user,
    ),
  );
}

/** @param {string} section */
export function highlightSection(section) {
  for (const link of links) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
}

/** @type {import("../core/live.js").RefreshStep} */
async function showClusterName(part) {
  const { cluster_name } = /** @type {Api.Status} */ (await get("/v1/status"));
  patch(part, cluster_name ? h("span", { id: "cluster-name" }, cluster_name) : []);
  return null;
}

/** @type {import("../core/live.js").RefreshStep} */
async function showCurrentUser(part) {
  patch(part, userControl(await currentUser()));
  return null;
}

/** @param {Api.Identity} identity */
function userControl(identity) {
  const { name } = identity;
  if (token.get()) return h("button", { id: "sign-out", onclick: signOut }, `Sign out ${name}`);
  // The browser sends its Kerberos ticket by itself, so there is nothing to sign out of.
  if (isAuthenticated(identity)) return h("span", { class: "aside" }, `Signed in as ${name}`);
  const attributes = { class: "button", href: "#/user", title: "Act as another user" };
  return h("a", attributes, `Acting as ${name}`);
}

function signOut() {
  token.clear();
  location.reload();
}

/** Toggles the theme. Switching to the system's current theme clears the stored override. */
function switchTheme() {
  const { style } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = wanted === system ? "" : wanted;
  localStorage.setItem(THEME_KEY, style.colorScheme);
}
