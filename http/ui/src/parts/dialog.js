import { h } from "../core/dom.js";

/**
 * Shows a modal dialog, and resolves to true if its `action` button closed it. The first field has
 * the focus, or else the button that cancels. Leaving the view cancels too, because the dialog would
 * seem to be about the next view.
 * @param {string} title
 * @param {Content} content
 * @param {HTMLButtonElement} [action]
 * @returns {Promise<boolean>}
 */
export function dialog(title, content, action) {
  let isConfirmed = false;
  const cancel = () => box.close();
  const dismiss = h("button", { type: "button", onclick: cancel }, action ? "Cancel" : "Close");
  const form = h(
    "form",
    { method: "dialog", onsubmit: () => (isConfirmed = true) },
    h("h2", {}, title),
    content,
    h("div", { class: "actions" }, dismiss, action),
  );
  const box = h("dialog", { "aria-label": title }, form);
  document.body.append(box);
  box.showModal();
  addEventListener("popstate", cancel);
  return new Promise((resolve) => {
    box.addEventListener("close", () => {
      removeEventListener("popstate", cancel);
      box.remove();
      resolve(isConfirmed);
    });
  });
}

/** @type {(title: string, message: string) => Promise<boolean>} */
export const messageDialog = (title, message) => dialog(title, h("p", {}, message));
