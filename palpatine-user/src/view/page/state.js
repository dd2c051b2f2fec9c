// What is selected and how it is shown. All of it lives in the URL's fragment, so that a view can be
// reloaded or sent as a link, and the browser's Back button undoes a selection.

/**
 * Each setting is a string, which is empty by default.
 * @typedef {object} Settings
 * @property {string} event The name of the event whose cost is shown.
 * @property {string} other The name of the event on the scatter plot's vertical axis, or `inclusive`.
 * @property {string} phase The id of the selected phase.
 * @property {string} lane The name of the selected thread's lane.
 * @property {string} time The selected time, as `FROM_TO` in seconds.
 * @property {string} window The time that a served page has loaded in detail, as `FROM_TO` in seconds.
 * @property {string} function The name of the selected function.
 * @property {string} search The text in the search field.
 * @property {string} invert `1` if the flame graph starts from the leaves.
 * @property {string} zoom The names from the flame graph's root to its zoomed frame, as JSON.
 * @property {string} sort The title of the column that the functions are sorted by.
 * @property {string} theme `light` or `dark`, in place of the system's choice.
 */

/** @typedef {{from: number, to: number}} Span In seconds since the source's time 0. */

function allSettings() {
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {keyof Settings} key */
function setting(key) {
  return allSettings().get(key) ?? "";
}

/**
 * @param {"time" | "window"} key
 * @returns {Span | null} Null if it isn't set, or makes no sense.
 */
function spanSetting(key) {
  const [from, to] = setting(key).split("_").map(Number);
  return from < to ? { from, to } : null;
}

/** The text that functions' names are searched for, in lower case. */
function searchText() {
  return setting("search").toLowerCase();
}

/**
 * Changes some settings, and redraws the page.
 * @param {Partial<Settings>} changes An empty value clears its key.
 * @param {{isUndoable?: boolean}} [options] Whether the change is a step for the Back button.
 */
function change(changes, { isUndoable = true } = {}) {
  const settings = allSettings();
  for (const [key, value] of Object.entries(changes)) {
    if (value) settings.set(key, value);
    else settings.delete(key);
  }
  if (isUndoable) history.pushState(null, "", `#${settings}`);
  else history.replaceState(null, "", `#${settings}`);
  void render();
}

/**
 * Selects a value, or clears it if it is selected. The flame graph zooms out, since its zoomed
 * frame may not be in the new selection.
 * @param {keyof Settings} key
 * @param {string} value
 */
function toggle(key, value) {
  change({ [key]: setting(key) === value ? "" : value, zoom: "" });
}
