// A card with one of a container's logs, and the choice between them.

import { get, path, Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { live } from "../core/live.js";
import { parameter } from "../core/view.js";
import { downloadLink } from "./download.js";
import { log } from "./log.js";
import { tabs } from "./tabs.js";
import { card } from "./text.js";

const STREAMS = ["stdout", "stderr"];
const FILE_TABS_MAX = 50;

/**
 * @param {string} title
 * @param {string} container
 * @param {{hasFailed: boolean, aside?: Content}} options
 */
export function logCard(title, container, { hasFailed, aside }) {
  /**
   * The log that is shown unless the address names one. It is chosen once, so that the log does not
   * switch while the user is reading.
   * @type {string | undefined}
   */
  let fallback;

  const load = () =>
    get(path`/v1/containers/${container}/log-files`).catch((error) => {
      // The log itself shows what is wrong.
      if (error instanceof Problem) return { items: [] };
      throw error;
    });

  /** @param {Api.Page<Api.LogFile>} files */
  function draw({ items }) {
    fallback ??= firstWithOutput(items, hasFailed ? STREAMS.toReversed() : STREAMS);
    const name = parameter("log") || fallback;
    const route = STREAMS.includes(name) ? "logs" : "log-files";
    const target = path`/v1/containers/${container}/${route}/${name}`;
    const names = [...STREAMS, ...items.slice(0, FILE_TABS_MAX).map((it) => it.name), name];
    const choices = Object.fromEntries(names.map((it) => [it, it]));
    return [
      h(
        "div",
        { class: "toolbar" },
        tabs("log", choices, { filtersList: false, fallback }),
        downloadLink(
          "Download",
          target,
          `${container}-${name.includes(".") ? name : `${name}.txt`}`,
        ),
      ),
      log(target, name),
    ];
  }

  return card(title, live(load, draw, `logs of ${container}`), aside);
}

/** @type {(files: Api.LogFile[], preferred: string[]) => string} */
function firstWithOutput(files, preferred) {
  const written = files.filter((file) => file.bytes > 0).map((file) => file.name);
  return preferred.find((name) => written.includes(name)) ?? written[0] ?? "stdout";
}
