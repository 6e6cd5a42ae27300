// Requests to the server that the page came from.

import { setClusterTime } from "./clock.js";

/** @typedef {Record<string, string | number | null | undefined>} Query */

const TOKEN_KEY = "token";
/** The timeout exceeds the time that a server holds a request for an election or for log output. */
const TIMEOUT_MS = 30_000;
/** A selective filter gives short pages, so up to this many are joined into one. */
const SHORT_PAGES_MAX = 10;

/** The cluster's server URLs, from the latest reply that listed them. */
export const cluster = { servers: /** @type {string[]} */ ([]) };

export class Problem extends Error {
  /**
   * @param {number} status 0 if there was no answer.
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }

  /** True if the failure is transient, so that a retry may succeed. */
  get isTransient() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

/** The bearer token, which is stored for this browser tab only and is lost when the tab closes. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ text) => sessionStorage.setItem(TOKEN_KEY, text),
  clear: () => sessionStorage.removeItem(TOKEN_KEY),
};

/**
 * A template tag for paths. Each name is percent-encoded, so that it stays within one segment.
 * @param {TemplateStringsArray} parts
 * @param {string[]} names
 */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/**
 * Appends `query` to `target`, leaving out empty parameters.
 * @param {string} target
 * @param {Query} query
 */
export function withQuery(target, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const text = String(new URLSearchParams(given.map(([name, value]) => [name, String(value)])));
  return text ? `${target}?${text}` : target;
}

/** @typedef {{method?: string, signal?: AbortSignal, bearer?: string | null}} RequestOptions */

/**
 * @param {string} target
 * @param {Query} [query]
 * @param {RequestOptions} [options]
 * @returns {Promise<{headers: Headers, body: ArrayBuffer}>}
 */
export async function request(target, query = {}, { signal, ...options } = {}) {
  signal = AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]);
  const response = await send(withQuery(target, query), { signal, ...options });
  return { headers: response.headers, body: await response.arrayBuffer().catch(noAnswer) };
}

/**
 * Fetches a body of any size, with no timeout.
 * @param {string} url
 */
export const getBlob = async (url) => (await send(url, {})).blob().catch(noAnswer);

/**
 * Returns a successful response, whose body is yet to be read.
 * @type {(url: string, options: RequestOptions) => Promise<Response>}
 */
async function send(url, { method, signal, bearer = token.get() }) {
  const headers = new Headers(bearer ? { authorization: `Bearer ${bearer}` } : {});
  const response = await fetch(url, { method, signal, headers, cache: "no-store" }).catch(noAnswer);
  cluster.servers = response.headers.get("heddle-servers")?.split(",") ?? cluster.servers;
  const time = response.headers.get("heddle-time");
  if (time) setClusterTime(Number(time));
  if (response.ok) return response;
  const detail = detailOf(await response.arrayBuffer().catch(noAnswer));
  throw new Problem(response.status, detail ?? `status ${response.status}`);
}

/** @returns {never} */
function noAnswer() {
  throw new Problem(0, "this server does not answer");
}

/** @type {(target: string, query?: Query) => Promise<any>} */
export const get = async (target, query) => parse((await request(target, query)).body);

/** @type {(target: string, query?: Query) => Promise<any>} */
export const post = async (target, query) =>
  parse((await request(target, query, { method: "POST" })).body);

/**
 * Fetches a page of a list under `/v1`.
 * @param {string} target
 * @param {Query & {limit: number}} query
 */
export function getPage(target, query) {
  return fillPage(query.cursor, query.limit, (cursor, limit) =>
    get(target, { ...query, cursor, limit }),
  );
}

/**
 * Like `getPage`, for a route or a parameter that release 0.1.0 lacks. While a server of that
 * release leads the cluster, the page is empty.
 * @type {typeof getPage}
 */
export const getPageIfSupported = (target, query) =>
  getPage(target, query).catch((error) => {
    const isUnsupported = error instanceof Problem && [400, 404].includes(error.status);
    if (isUnsupported && !query.cursor) return { items: [], next: null };
    throw error;
  });

/**
 * Fetches a page of a timeline list, in the same shape that `getPage` returns.
 * @param {string} target
 * @param {Query & {limit: number}} query
 * @returns {Promise<Api.Page<Api.Entity>>}
 */
export function getEntities(target, { cursor, ...query }) {
  return fillPage(cursor, query.limit, async (fromid, limit) => {
    const reply = await request(`/ws/v2/timeline${target}`, { ...query, fromid, limit });
    const next = reply.headers.get("heddle-next-fromid");
    return { items: parse(reply.body), next: next && decodeURIComponent(next) };
  });
}

/** @typedef {(cursor: Query[string], limit: number) => Promise<Api.Page<any>>} FetchPage */

/**
 * A server gives a cursor whenever more items may follow. This looks ahead and drops the cursor if
 * none does, so that "Next page" never leads to an empty page.
 * @type {(cursor: Query[string], limit: number, fetchPage: FetchPage) => Promise<Api.Page<any>>}
 */
async function fillPage(cursor, limit, fetchPage) {
  const page = await joinShortPages(cursor, limit, fetchPage);
  if (!page.next || page.items.length < limit) return page;
  const ahead = await joinShortPages(page.next, 1, fetchPage);
  return ahead.items.length > 0 ? page : { ...page, next: ahead.next };
}

/** @type {(cursor: Query[string], limit: number, fetchPage: FetchPage) => Promise<Api.Page<any>>} */
async function joinShortPages(cursor, limit, fetchPage) {
  let page = await fetchPage(cursor, limit);
  for (let pages = 1; page.next && page.items.length < limit && pages < SHORT_PAGES_MAX; pages++) {
    const { items, next } = await fetchPage(page.next, limit - page.items.length);
    page = { items: [...page.items, ...items], next };
  }
  return page;
}

/** @param {ArrayBuffer} body */
const parse = (body) => JSON.parse(new TextDecoder().decode(body));

/** @type {(body: ArrayBuffer) => string | undefined} */
function detailOf(body) {
  try {
    const failure = parse(body);
    return failure.detail ?? failure.RemoteException?.message;
  } catch {
    // A body that is not JSON came from a load balancer, and not from Heddle.
    return undefined;
  }
}
