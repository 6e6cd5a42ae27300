import { getPage } from "../core/api.js";
import { h } from "../core/dom.js";
import { live } from "../core/live.js";
import { currentView, hrefWith, parameter } from "../core/view.js";
import { applicationTable } from "../parts/application-table.js";
import { stateName } from "../parts/state.js";
import { pager } from "../parts/table.js";
import { tabs } from "../parts/tabs.js";
import { card, heading } from "../parts/text.js";

const PAGE_ITEMS = 50;
const TYPING_PAUSE_MS = 200;

/** The API filter for each value of the `show` parameter. */
const STATES = new Map([
  ["running", { state: "RUNNING" }],
  ["waiting", { state: "ACCEPTED" }],
  ["succeeded", { final_status: "SUCCEEDED" }],
  ["failed", { result: "FAILED" }],
  ["killed", { final_status: "KILLED" }],
]);

export function applicationsPage() {
  const states = Object.fromEntries([...STATES.keys()].map((it) => [stateName(it), it]));
  const list = live(load, (page) => {
    const empty = page.next ? "None so far. The next page searches on." : "No applications match.";
    return card("", [
      h("div", { class: "toolbar" }, tabs("show", { All: "", ...states })),
      applicationTable(page.items, empty),
      pager(page),
    ]);
  });
  return [heading("Applications"), filters(() => list.refresh()), list];
}

/** @returns {Promise<Api.Page<Api.Application>>} */
function load() {
  const { search, show, user, queue, tag, cursor } = Object.fromEntries(currentView().query);
  const filter = { ...STATES.get(show), search, user, queue, tag, cursor };
  return getPage("/v1/applications", { ...filter, limit: PAGE_ITEMS });
}

/**
 * Builds the filter form. The form replaces the URL without navigating, so that the page is not
 * rebuilt and the field keeps its focus.
 * @param {() => void} onChange
 */
function filters(onChange) {
  /** @type {(name: string, label: string, type?: string) => HTMLElement} */
  const field = (name, label, type) =>
    h("input", { name, type, placeholder: label, "aria-label": label, value: parameter(name) });
  const form = h(
    "form",
    { class: "filters", role: "search", autocomplete: "off" },
    field("search", "Part of a name, or the end of an id", "search"),
    field("user", "User"),
    field("queue", "Queue"),
    field("tag", "Tag"),
  );

  function apply() {
    if (!form.isConnected) return;
    const values = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    history.replaceState({}, "", hrefWith({ ...Object.fromEntries(values), cursor: null }));
    onChange();
  }

  let timer = 0;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE_MS);
  });
  return form;
}
