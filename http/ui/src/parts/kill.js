// Asks whether to kill an application, and kills it.

import { path, post, Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { actAs, ANONYMOUS, isAuthenticated } from "../core/identity.js";
import { dialog, messageDialog } from "./dialog.js";
import { notice } from "./text.js";

/**
 * Without secrets, this also asks for the user's name, if the user has given none or was refused.
 * @param {Api.Application} application
 * @param {Api.Identity} identity
 * @param {string} [refusal] Why the last try was refused.
 * @returns {Promise<unknown>}
 */
export async function confirmAndKill(application, identity, refusal) {
  const { id, name, user } = application;
  const mayRename = !isAuthenticated(identity);
  const needsName = refusal || (mayRename && identity.name === ANONYMOUS && user !== ANONYMOUS);
  const field = h("input", { name: "user", required: true, autocomplete: "off" });
  const content = [
    h("p", {}, "This stops all the containers of ", h("bdi", {}, name || id), "."),
    h("p", { class: "aside" }, `${id}, which belongs to ${user}`),
    refusal && notice("bad", refusal),
    needsName && h("label", {}, "Who are you? This cluster takes names on trust.", field),
  ];
  const action = h("button", { class: "danger" }, "Kill");
  if (!(await dialog("Kill this application?", content, action))) return;

  const view = location.hash;
  try {
    if (needsName) await actAs(field.value.trim());
    await post(path`/v1/applications/${id}/kill`);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    if (mayRename && [400, 403].includes(error.status) && location.hash === view) {
      return confirmAndKill(application, identity, error.message);
    }
    const title = error.isTransient ? "It may not have been killed" : "It was not killed";
    return messageDialog(title, error.message);
  }
}
