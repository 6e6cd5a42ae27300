// A choice between views that differ in one parameter.

import { h } from "../core/dom.js";
import { LivePart } from "../core/live.js";
import { savePlace } from "../core/scroll.js";
import { hrefWith, parameter } from "../core/view.js";

/**
 * Builds tabs that set the query parameter `name`. The tabs must be inside a live part that reads
 * the parameter on each refresh.
 * @param {string} name
 * @param {Record<string, string>} choices The value for each label. The default's value is empty.
 * @param {{filtersList?: boolean, fallback?: string}} [options] If `filtersList`, choosing a tab
 *   returns the list to its first page. `fallback` is the default's value, if that is not empty.
 */
export function tabs(name, choices, { filtersList = true, fallback = "" } = {}) {
  const links = Object.entries(choices).map(([label, value]) => {
    const href = hrefWith({ [name]: value, ...(filtersList && { cursor: null }) });
    const isChosen = value === (parameter(name) ?? fallback);
    return h("a", { href, onclick, "data-key": label, "aria-current": isChosen && "true" }, label);
  });
  return h("nav", { class: "tabs", "aria-label": name }, links);
}

/**
 * Refreshes only the enclosing parts. Following the link would rebuild the page and lose the scroll
 * position.
 * @param {Event} event
 */
function onclick(event) {
  const { ctrlKey, metaKey, shiftKey, currentTarget } = /** @type {MouseEvent} */ (event);
  if (ctrlKey || metaKey || shiftKey) return;
  event.preventDefault();
  const link = /** @type {HTMLAnchorElement} */ (currentTarget);
  savePlace(location.href);
  history.pushState({}, "", link.href);
  // The tabs may be in a part of their own, inside the part that shows the choice.
  for (let part = link.parentElement; part; part = part.parentElement) {
    if (part instanceof LivePart) part.refresh();
  }
}
