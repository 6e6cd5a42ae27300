// One log of a container: its end first, then new output as it is written, and earlier output on
// request.

import { Problem, request } from "../core/api.js";
import { h, patch } from "../core/dom.js";
import { bytes } from "../core/format.js";
import { LivePart } from "../core/live.js";
import { LogView } from "./log-view.js";

/** The most that one request reads. Output that comes faster than this is skipped. */
const CHUNK_BYTES = 256 * 1024;
/** The first request reads less, so that the log appears quickly. */
const FIRST_CHUNK_BYTES = 64 * 1024;
/** A chunk that starts inside a line leaves out the rest of that line, unless it is longer than this. */
const PARTIAL_LINE_BYTES_MAX = 16 * 1024;
const PAUSE_MS = 250;
const RETRY_MS = 2000;

/**
 * @param {string} target The log's route.
 * @param {string} name
 */
export function log(target, name) {
  const view = new LogView(name);
  const earlier = h("p", { class: "log-status capitalized" });
  const status = h("p", { class: "log-status capitalized" });
  /** The offset before which the log has not been kept, as far as is known. */
  let firstKept = 0;
  let isPaused = false;

  /** @type {(query: {offset: number} & import("../core/api.js").Query, signal?: AbortSignal) => Promise<Chunk>} */
  async function read(query, signal) {
    const chunk = toChunk(await request(target, query, { signal }));
    if (chunk.followsDropped) firstKept = chunk.start;
    return chunk;
  }

  /** @param {Chunk} chunk */
  function fromLineStart({ start, data }) {
    const lineEnd = data.subarray(0, PARTIAL_LINE_BYTES_MAX).indexOf("\n".charCodeAt(0)) + 1;
    const skipped = start > firstKept && lineEnd < data.length ? lineEnd : 0;
    return /** @type {const} */ ([start + skipped, data.subarray(skipped)]);
  }

  /** @param {string} [error] */
  function drawEarlier(error) {
    const button = h("button", { "data-key": "earlier", onclick: showEarlier }, "Show earlier");
    patch(
      earlier,
      view.start > firstKept
        ? [button, " ", error ?? `${bytes(view.start - firstKept)} came before this.`]
        : firstKept > 0 && `The first ${bytes(firstKept)} were not kept.`,
    );
  }

  async function showEarlier() {
    const end = view.start;
    const offset = Math.max(firstKept, end - CHUNK_BYTES);
    try {
      const { start, data, ...chunk } = await read({ offset, limit: end - offset });
      // The view may have moved on meanwhile.
      if (view.start === end && start < end) {
        view.prepend(...fromLineStart({ ...chunk, start, data: data.subarray(0, end - start) }));
      }
      drawEarlier();
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      drawEarlier(error.message);
    }
  }

  /** @type {import("../core/live.js").RefreshStep} */
  async function follow(part, signal) {
    if (!status.isConnected) part.replaceChildren(earlier, view.element, status);
    if (isPaused && !view.isAtEnd) return PAUSE_MS;
    try {
      // The first request does not wait, so that an empty log is shown as empty at once.
      const isFirst = !status.firstChild;
      const wait = isFirst || isPaused ? null : "10s";
      const tail = isFirst ? FIRST_CHUNK_BYTES : CHUNK_BYTES;
      const query = { offset: view.end, tail, limit: CHUNK_BYTES, wait };
      const chunk = await read(query, signal);
      signal.throwIfAborted();
      isPaused = chunk.data.length > 0 && !view.isAtEnd && view.wouldDropText(chunk.start);
      if (isPaused) {
        patch(status, "There is more. Scroll to the end to follow it.");
        return PAUSE_MS;
      }
      const isContiguous = chunk.start === view.end;
      if (isContiguous) view.append(chunk.start, chunk.data);
      else view.append(...fromLineStart(chunk));
      drawEarlier();
      const [ended, following] =
        view.end === 0
          ? ["Nothing was written.", "Nothing yet…"]
          : ["End of the log.", "Following…"];
      patch(status, chunk.isLast ? ended : following);
      if (chunk.isLast) return null;
      // An agent of release 0.1.0 cannot skip to the end, so its logs are read through at once.
      return isContiguous && chunk.data.length === CHUNK_BYTES ? 0 : PAUSE_MS;
    } catch (error) {
      // An unreachable node is reported under the log, and not as an outage of the cluster.
      if (!(error instanceof Problem && [410, 502].includes(error.status))) throw error;
      patch(status, error.message);
      return RETRY_MS;
    }
  }

  return new LivePart(follow, target);
}

/** @typedef {ReturnType<typeof toChunk>} Chunk */

/** @param {{headers: Headers, body: ArrayBuffer}} reply */
const toChunk = ({ headers, body }) => ({
  start: Number(headers.get("heddle-log-offset")) - body.byteLength,
  data: new Uint8Array(body),
  followsDropped: Number(headers.get("heddle-log-dropped")) > 0,
  isLast: headers.get("heddle-log-complete") === "true",
});
