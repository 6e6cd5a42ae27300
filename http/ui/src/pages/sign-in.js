// The sign-in pages: a token in a secure cluster, and otherwise a user name.

import { Problem, request, token } from "../core/api.js";
import { h } from "../core/dom.js";
import { actAs } from "../core/identity.js";

export function tokenPage() {
  const field = h("input", { name: "token", type: "password", pattern: "\\s*[!-~]+\\s*" });
  const help = token.get()
    ? "Your token has expired, or has been revoked."
    : [
        "This cluster needs a token. Its admin makes one with ",
        h("code", {}, "heddle admin token issue"),
        ". If the cluster takes Kerberos tickets, you can instead run ",
        h("code", {}, "kinit"),
        " and reload.",
      ];
  return form("Sign in", help, "Token", field, async (bearer) => {
    await request("/v1/whoami", {}, { bearer });
    token.set(bearer);
    location.reload();
  });
}

export function namePage() {
  const help = "This cluster takes names on trust. Yours decides which applications you may kill.";
  return form("Act as a user", help, "Name", h("input", { name: "user" }), async (name) => {
    await actAs(name);
    location.replace("#/");
  });
}

/**
 * @param {string} title
 * @param {Content} help
 * @param {string} label
 * @param {HTMLInputElement} field
 * @param {(value: string) => Promise<void>} submit
 */
function form(title, help, label, field, submit) {
  Object.assign(field, { required: true, autofocus: true, autocomplete: "off" });
  const refusal = h("p", { class: "notice bad", role: "alert" });

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await submit(field.value.trim());
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      refusal.textContent = error.message;
      field.select();
    }
  }

  return h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", {}, title),
    h("p", {}, help),
    h("label", {}, label, field),
    refusal,
    h("button", { class: "primary" }, "Continue"),
  );
}
