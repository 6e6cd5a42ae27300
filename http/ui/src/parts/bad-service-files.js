// The files in the system services' folder that the leader could not use.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { live } from "../core/live.js";
import { notice } from "./text.js";

export const badServiceFiles = () => live(() => get("/v1/system-services"), draw);

/** @param {Api.SystemServices} services */
function draw({ bad_files }) {
  const files = Object.entries(bad_files).map(([file, why]) =>
    h("p", {}, h("code", {}, file), `: ${why}`),
  );
  const title = h("h2", {}, "Files of system services that cannot be used");
  return files.length > 0 && notice("bad", title, files);
}
