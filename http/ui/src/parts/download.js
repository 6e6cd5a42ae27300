// Links that save a route's response as a file.

import { getBlob, Problem, token } from "../core/api.js";
import { h } from "../core/dom.js";
import { messageDialog } from "./dialog.js";

/** How long the browser has to start saving a blob. */
const BLOB_LIFETIME_MS = 60_000;

/** @type {(text: string, target: string, fileName: string) => HTMLElement} */
export const downloadLink = (text, target, fileName) =>
  h(
    "a",
    { class: "button", href: target, download: fileName, "data-key": "download", onclick },
    text,
  );

/**
 * A followed link cannot carry a token, so with a token the file is fetched first.
 * @param {Event} event
 */
async function onclick(event) {
  if (!token.get()) return;
  event.preventDefault();
  const { href, download } = /** @type {HTMLAnchorElement} */ (event.currentTarget);
  try {
    const url = URL.createObjectURL(await getBlob(href));
    h("a", { href: url, download }).click();
    setTimeout(() => URL.revokeObjectURL(url), BLOB_LIFETIME_MS);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    await messageDialog("It was not downloaded", error.message);
  }
}
