// The one model of the view: the address. Its query says what a server loads, and its fragment what is
// selected of that and how it is shown. Both hold absolute times and stable names, so a link shows what
// its sender saw, and the browser's Back button undoes one step.

/**
 * Each setting is a string, which is empty by default.
 * @typedef {object} Settings
 * @property {string} event The name of the event whose cost is shown.
 * @property {string} other The name of the event on the scatter plot's vertical axis, or `inclusive`.
 * @property {string} phase The selected phase, as `phaseKey` gives it.
 * @property {string} lane The key of the selected thread's lane.
 * @property {string} time The selected time, as `FROM_TO` in seconds since `timeOrigin`.
 * @property {string} window The time that a served page has loaded in detail, in the same form.
 * @property {string} function The name of the selected function.
 * @property {string} search The text in the search field.
 * @property {string} invert `1` if the flame graph and the call tree start from the leaves.
 * @property {string} zoom The frames from the flame graph's root to its zoomed one, as JSON.
 * @property {string} open The rows of the call tree that the user has opened or closed.
 * @property {string} sort The title of the column that the functions are sorted by.
 * @property {string} rank The label that a store's or a fleet's members are ranked by.
 * @property {string} theme `light` or `dark`, in place of the system's choice.
 */

/** @typedef {{from: number, to: number}} Span In seconds since the source's time 0. */

/** @type {(keyof Settings)[]} With any of these, the page stays at its time and doesn't follow new data. */
const SELECTING = ["phase", "lane", "time", "window", "function", "search", "zoom"];

/** @type {string[]} The queries that the loaded data answers: as it was asked for, and with dates. */
let loadedQueries = [];

function allSettings() {
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {keyof Settings} key */
function setting(key) {
  return allSettings().get(key) ?? "";
}

/** @returns {Query} */
function addressQuery() {
  return [...new URLSearchParams(location.search)];
}

/** @param {Query} query */
function queryText(query) {
  return String(new URLSearchParams(query));
}

/** The address's query, with dates for its times once the data has told them. */
function pinnedQuery() {
  return data?.picker?.query ?? addressQuery();
}

/** Whether the page shows the latest data of a growing source, whatever that is. */
function isFollowing() {
  return Boolean(server?.isLive && !server.isComparison && !new URLSearchParams(location.search).has("to"));
}

/**
 * @param {"time" | "window"} key
 * @returns {Span | null} Null if it isn't set, or makes no sense.
 */
function spanSetting(key) {
  const [from, to] = setting(key).split("_").map((text) => Number(text) - timeOrigin());
  return from < to ? { from, to } : null;
}

/**
 * The setting for a time.
 * @param {Span} span
 */
function spanValue({ from, to }) {
  return [from, to].map((time) => Number((time + timeOrigin()).toFixed(timeOrigin() ? 3 : 9))).join("_");
}

/** @returns {Span | null} The time that figures are to be of, or null for all. */
function selectedTime() {
  return data.detail.span ? (spanSetting("time") ?? spanSetting("window")) : null;
}

/**
 * What stands for a phase in the address. Its number depends on what else is loaded.
 * @param {Phase} phase
 */
function phaseKey({ group, name }) {
  return `${group}/${name}`;
}

/** The id of the selected phase: 0 if there is none, and -1 if the data lacks it. */
function selectedPhase() {
  const key = setting("phase");
  if (!key) return 0;
  // The links of earlier releases have the id.
  return data.phases.find((phase) => phaseKey(phase) === key || String(phase.id) === key)?.id ?? -1;
}

/** The index of the selected lane: null if there is none, and -1 if the data lacks it. */
function selectedLane() {
  const key = setting("lane");
  if (!key) return null;
  // The links of earlier releases have the name.
  return Math.max(detail.laneKeys.indexOf(key), detail.lanes.indexOf(key));
}

/** The text that functions' names are searched for, in lower case. */
function searchText() {
  return setting("search").toLowerCase();
}

/**
 * The fragment with some settings changed.
 * @param {Partial<Settings>} changes An empty value clears its key.
 */
function fragmentWith(changes) {
  const settings = allSettings();
  for (const [key, value] of Object.entries(changes)) {
    if (value) settings.set(key, value);
    else settings.delete(key);
  }
  return `#${settings}`;
}

/**
 * Changes some settings, and redraws the page.
 * @param {Partial<Settings>} changes
 * @param {{step?: string}} [options] Changes in a row that name the same `step` are one for the Back button.
 */
function change(changes, { step } = {}) {
  if (step && history.state === step) history.replaceState(step, "", fragmentWith(changes));
  else history.pushState(step ?? null, "", fragmentWith(changes));
  void render();
}

/** Puts dates into the address if something is selected, so that it means the same a minute later. */
function pinAddress() {
  if (!server?.isLive || (!server.isComparison && !SELECTING.some(setting))) return;
  history.replaceState(history.state, "", `?${queryText(pinnedQuery())}${location.hash}`);
}

/**
 * Selects a value, or clears it if it is selected.
 * @param {keyof Settings} key
 * @param {string} value
 */
function toggle(key, value) {
  change({ [key]: setting(key) === value ? "" : value });
}

/** @param {Query[number]} pair */
function isTimeParameter([key]) {
  return key === "from" || key === "to";
}

/**
 * A query with other values for some keys. Their old ones go.
 * @param {Query} query
 * @param {Query} pairs
 * @returns {Query}
 */
function withPairs(query, pairs) {
  return [...query.filter(([key]) => !pairs.some(([replaced]) => replaced === key)), ...pairs];
}

/**
 * The pairs for a time.
 * @param {Span} span In seconds since 1970.
 * @returns {Query}
 */
function timePairs({ from, to }) {
  return [["from", addressTime(from)], ["to", addressTime(to)]];
}

/**
 * The address of another selection of the same source. It keeps the settings, but for `changes`.
 * @param {Query} query
 * @param {Partial<Settings>} [changes]
 */
function addressOf(query, changes = {}) {
  return `./?${queryText(query)}${fragmentWith(changes)}`;
}

/**
 * The address of the same time, for one value of a label.
 * @param {Query} pairs
 * @param {Partial<Settings>} [changes]
 */
function narrowedAddress(pairs, changes) {
  return addressOf(withPairs(addressQuery(), pairs), changes);
}

/**
 * The address of the page that compares two selections.
 * @param {Query} before
 * @param {Query} after
 * @param {{scale?: string} & Partial<Settings>} [options]
 */
function comparisonAddress(before, after, { scale = "time", ...changes } = {}) {
  const query = queryText([["before", queryText(before)], ["after", queryText(after)], ["scale", scale]]);
  return `compare?${query}${fragmentWith({ phase: "", lane: "", time: "", window: "", zoom: "", ...changes })}`;
}

/** @param {string} address */
function goTo(address) {
  const target = new URL(address, location.href);
  // Going to an address that differs at most in its fragment wouldn't reach the server.
  const isHere = target.search === location.search && target.pathname === location.pathname;
  location.assign(target);
  if (isHere) location.reload();
}
