// Page sections that refresh themselves for as long as they are in the document.

import { Problem } from "./api.js";
import { h, patch } from "./dom.js";

const REFRESH_MS = 2000;
const RETRY_MS = 1000;
/** The pause between loads is this many times the last load's duration, to limit slow queries. */
const PAUSE_FACTOR = 5;
const PAUSE_MS_MAX = 30_000;

/**
 * One refresh of a part. Returns the milliseconds until the next refresh, or `null` to stop.
 * @typedef {(part: LivePart, signal: AbortSignal) => Promise<number | null>} RefreshStep
 */

/** The parts that show stale data, each with its error. Every change fires an `outage` event. */
export const outages = /** @type {Map<LivePart, Problem>} */ (new Map());

export class LivePart extends HTMLElement {
  #running = new AbortController();

  /**
   * @param {RefreshStep} step
   * @param {string} [key] A part nested in another part is replaced when its key changes.
   */
  constructor(step, key) {
    super();
    this.step = step;
    if (key) this.dataset.key = key;
  }

  connectedCallback() {
    this.refresh();
  }

  disconnectedCallback() {
    this.#running.abort();
    this.#report(null);
  }

  /**
   * Runs the next step now, and aborts any step that is under way. A `loaded` event follows that step.
   */
  async refresh() {
    if (!this.isConnected) return;
    this.#running.abort();
    const { signal } = (this.#running = new AbortController());
    this.ariaBusy = "true";
    while (!signal.aborted) {
      const pause = await this.#attempt(signal);
      if (!signal.aborted && this.ariaBusy) {
        this.ariaBusy = null;
        this.dispatchEvent(new Event("loaded", { bubbles: true }));
      }
      if (pause === null) return;
      await new Promise((resolve) => setTimeout(resolve, pause));
      while (document.hidden) {
        await new Promise((resolve) =>
          document.addEventListener("visibilitychange", resolve, { once: true }),
        );
      }
    }
  }

  /** @param {AbortSignal} signal */
  async #attempt(signal) {
    try {
      const pause = await this.step(this, signal);
      this.#report(null);
      return pause;
    } catch (error) {
      if (signal.aborted) return null;
      if (!(error instanceof Problem)) throw error;
      this.#report(error.isTransient ? error : null);
      if (error.isTransient) return RETRY_MS;
      if (error.status === 401) {
        dispatchEvent(new Event("unauthenticated"));
        return null;
      }
      patch(this, h("p", { class: "notice bad", role: "alert" }, error.message));
      return REFRESH_MS;
    }
  }

  /** @param {Problem | null} problem */
  #report(problem) {
    if (problem) outages.set(this, problem);
    else if (!outages.delete(this)) return;
    dispatchEvent(new Event("outage"));
  }
}

customElements.define("live-part", LivePart);

/**
 * Returns a part that repeatedly loads data and draws it. During a failover, the last drawing stays
 * on the page.
 * @template Data
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => Content} draw
 * @param {string} [key]
 */
export function live(load, draw, key) {
  return new LivePart(async (part, signal) => {
    const start = performance.now();
    const data = await load();
    signal.throwIfAborted();
    patch(part, draw(data));
    const pause = outages.has(part) ? 0 : PAUSE_FACTOR * (performance.now() - start);
    return Math.max(REFRESH_MS, Math.min(pause, PAUSE_MS_MAX));
  }, key);
}
