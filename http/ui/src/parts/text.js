// Headings, cards and other small pieces that every page uses.

import { h } from "../core/dom.js";

/**
 * @param {Content} title
 * @param {{breadcrumbs?: Content, status?: Content, actions?: Content}} [more]
 */
export function heading(title, { breadcrumbs, status, actions } = {}) {
  return h(
    "div",
    { class: "heading" },
    breadcrumbs &&
      h(
        "p",
        { class: "breadcrumbs" },
        [breadcrumbs].flat().map((it) => h("span", {}, it)),
      ),
    h("h1", {}, title),
    status,
    h("div", { class: "actions" }, actions),
  );
}

/** @type {(title: string, content: Content, aside?: Content) => HTMLElement} */
export function card(title, content, aside) {
  return h(
    "section",
    { class: "card", "data-key": title },
    title && h("div", { class: "card-title" }, h("h2", {}, title), aside),
    content,
  );
}

/**
 * Lets a long name wrap between its words, or else every few characters. The style `overflow-wrap`
 * would also let a narrow column break short names.
 * @type {(content: Content) => Content}
 */
export function breakable(content) {
  if (Array.isArray(content)) return content.map(breakable);
  if (typeof content !== "string") return content;
  // The captured words are at the odd indexes.
  return content.split(/(\S{14,})/u).map((part, index) => {
    if (index % 2 === 0) return part;
    const pieces = part.split(/(?<=[._/-])|(?<=[a-z])(?=[A-Z])/u);
    return pieces.flatMap((it) => it.match(/.{1,13}/gu) ?? []).map((it) => [it, h("wbr")]);
  });
}

/** @param {Content[]} cards */
export const sideBySide = (...cards) => h("div", { class: "side-by-side" }, cards);

/**
 * Builds a list of labels and values, leaving out labels that have no value.
 * @param {Record<string, Content>} all
 */
export function definitionList(all) {
  const known = Object.entries(all).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    {},
    known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @type {(tone: "bad" | "warn", ...content: Content[]) => HTMLElement} */
export const notice = (tone, ...content) => h("div", { class: `notice ${tone}` }, content);

/** @param {Content[]} content */
export const aside = (...content) => h("span", { class: "aside" }, content);

/**
 * A second line in a cell, which is cut short after a few lines.
 * @param {string | null} text
 */
export const subline = (text) => text && h("small", { title: text }, breakable(text));

/** @param {string[]} words */
export const chips = (words) =>
  words.length > 0 && words.map((it) => h("span", { class: "chip" }, breakable(it)));

/**
 * Shows `name=value` chips, such as a container's ports or a node's attributes.
 * @param {Record<string, string | number>} all
 */
export const keyValueChips = (all) =>
  chips(Object.entries(all).map(([name, value]) => `${name}=${value}`));
