// Returns to the same place in a view after Back or Forward. The browser cannot do that itself,
// because the view is still empty when the browser tries.

/** @type {Map<string, {top: number, link: string | null | undefined}>} */
const places = new Map();
const PLACES_MAX = 100;

let restoring = new AbortController();

history.scrollRestoration = "manual";

/**
 * Remembers the scroll position and the focused link of the view that is being left.
 * @param {string} url
 */
export function savePlace(url) {
  const link = document.activeElement?.closest("main a")?.getAttribute("href");
  places.delete(url);
  places.set(url, { top: scrollY, link });
  if (places.size > PLACES_MAX) places.delete([...places.keys()][0]);
}

/**
 * Scrolls to the top. If the view has been visited before, this goes on to the saved place once all
 * the parts in `main` have loaded.
 * @param {HTMLElement} main
 */
export function restorePlace(main) {
  restoring.abort();
  restoring = new AbortController();
  scrollTo(0, 0);
  // A followed link makes a history entry without a state.
  const place = history.state && places.get(location.href);
  history.replaceState({}, "");
  if (!place) return;

  const restore = () => {
    if (main.querySelector("[aria-busy]")) return;
    restoring.abort();
    if (scrollY > 0) return;
    [...main.querySelectorAll("a")].find((it) => it.getAttribute("href") === place.link)?.focus();
    scrollTo(0, place.top);
  };
  main.addEventListener("loaded", restore, { signal: restoring.signal });
}
