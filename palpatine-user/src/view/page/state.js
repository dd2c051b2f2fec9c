// What is selected and how it is shown. It lives in the URL's fragment.

/**
 * `time` and `window` are two times in seconds; `zoom` is a path of function names, as JSON.
 * @typedef {"event" | "other" | "phase" | "lane" | "time" | "window" | "function" | "search" | "invert" | "zoom" | "sort" | "theme"} Key
 */

/** @param {Key} key */
function setting(key) {
  return new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
}

/** @param {Key} key @returns {[number, number] | null} */
function timeSetting(key) {
  const [from, to] = setting(key).split("_").map(Number);
  return from < to ? [from, to] : null;
}

/**
 * @param {Partial<Record<Key, string>>} changes An empty value clears its key.
 * @param {boolean} [isStep] Whether the browser's Back button undoes it.
 */
function change(changes, isStep = true) {
  const settings = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(changes)) {
    if (value) settings.set(key, value);
    else settings.delete(key);
  }
  history[isStep ? "pushState" : "replaceState"](null, "", `#${settings}`);
  void render();
}

/** Selects a value, or clears it if it is selected. @param {Key} key @param {string} value */
function toggle(key, value) {
  change({ [key]: setting(key) === value ? "" : value, zoom: "" });
}
