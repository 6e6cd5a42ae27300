// Keyboard shortcuts. Everything that they do can also be done with Tab and Enter.

import { h } from "../core/dom.js";
import { dialog } from "./dialog.js";
import { definitionList } from "./text.js";

export function listenForShortcuts() {
  addEventListener("keydown", (event) => {
    const target = /** @type {Element} */ (event.target);
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
    if (target.closest("input, select")) {
      if (event.key === "Escape") selectAll("main")[0].focus({ preventScroll: true });
      else return;
    } else if (event.key === "/") selectAll("[type=search]")[0]?.focus();
    else if (event.key === "j") moveByRows(1);
    else if (event.key === "k") moveByRows(-1);
    else if (event.key === "?") showShortcuts();
    else if (/^[1-7]$/.test(event.key)) selectAll("header nav a")[Number(event.key) - 1].click();
    else return;
    event.preventDefault();
  });
}

export function showShortcuts() {
  const keys = definitionList({
    "Go to a section": [key("1"), " to ", key("7")],
    "Next and previous row": [key("j"), " ", key("k")],
    "Open the row": key("Enter"),
    Search: key("/"),
    "Leave a field or a dialog": key("Esc"),
  });
  dialog("Keys", keys);
}

/** @param {string} name */
const key = (name) => h("kbd", {}, name);

/** @param {string} selector */
const selectAll = (selector) =>
  /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);

/** @param {number} step */
function moveByRows(step) {
  const links = selectAll("main tbody th a");
  const current = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  links[Math.max(0, current + step)]?.focus();
}
