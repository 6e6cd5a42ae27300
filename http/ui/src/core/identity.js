// The user that the server takes this browser for.

import { get } from "./api.js";

/** The name of a caller who has given none, in a cluster without secrets. */
export const ANONYMOUS = "dr.who";

/** @type {Api.Identity | undefined} */
let known;

/** @type {() => Promise<Api.Identity>} */
export const currentUser = async () => (known ??= await get("/v1/whoami"));

/**
 * True if a token or a Kerberos ticket proves the user's name, which is so in a secure cluster.
 * @param {Api.Identity} identity
 */
export const isAuthenticated = (identity) => identity.token != null;

/**
 * Acts as another user from now on, in a cluster without secrets, and fires an `identity` event.
 * @param {string} name
 */
export async function actAs(name) {
  // The reply sets a cookie.
  known = await get("/v1/whoami", { "user.name": name });
  // Drop any `user.name` from the URL, which would otherwise reset the cookie on reload.
  history.replaceState(history.state, "", location.pathname + location.hash);
  dispatchEvent(new Event("identity"));
}
