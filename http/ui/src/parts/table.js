// Tables, and the links between a list's pages.

import { h } from "../core/dom.js";
import { hrefWith, parameter } from "../core/view.js";
import { breakable } from "./text.js";

/**
 * @template Item
 * @typedef {[title: Content, cell: (item: Item) => Content, kind?: "number" | "wide"]} Column
 */

/**
 * Builds a table whose first column is the row's header.
 * @template Item
 * @param {Item[]} items
 * @param {{key: (item: Item) => string | number, columns: Column<Item>[], empty?: string}} layout
 */
export function table(items, { key, columns, empty = "None." }) {
  if (items.length === 0) return h("p", { class: "empty" }, empty);
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const rows = items.map((item) => {
    const cells = columns.map(([title, cell, kind], index) => {
      const content = breakable(cell(item));
      if (index === 0) return h("th", { scope: "row" }, content);
      // On a narrow screen a row is a card, in which each cell shows its column's title.
      return h("td", { class: kind, "data-title": typeof title === "string" && title }, content);
    });
    return h("tr", { "data-key": key(item) }, cells);
  });
  return h(
    "div",
    { class: "table" },
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)),
  );
}

/** @param {Api.Page<unknown>} page */
export function pager({ next }) {
  const isFirst = !parameter("cursor");
  if (isFirst && !next) return null;
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    !isFirst && h("a", { class: "button", href: hrefWith({ cursor: null }) }, "First page"),
    next && h("a", { class: "button", rel: "next", href: hrefWith({ cursor: next }) }, "Next page"),
  );
}
