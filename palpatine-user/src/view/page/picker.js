// A served page's time picker and filters. They choose what the server loads, so they go into the
// address's query. A comparison has one set of them for each side.

/** @type {[from: string, title: string][]} */
const RECENT_TIMES = [
  ["-5m", "Last 5 minutes"],
  ["-1h", "Last hour"],
  ["-6h", "Last 6 hours"],
  ["-1d", "Last day"],
  ["-7d", "Last week"],
];
const FIXED_TIME = "fixed";
const DAY_S = 86_400;

/**
 * One selection that the user can change.
 * @typedef {object} Editable
 * @property {string} prefix What its elements' ids start with.
 * @property {Query} query As the address has it.
 * @property {Query} pinned The same with dates, if those are known.
 * @property {(query: Query, changes?: Partial<Settings>) => void} load
 */

/**
 * The dates of a query, in seconds since 1970. A bound that isn't a date is NaN.
 * @param {Query} query
 * @returns {Span}
 */
function datesOf(query) {
  const values = new URLSearchParams(query);
  const date = (/** @type {string} */ key) => (/^\d{4}-/.test(values.get(key) ?? "") ? Date.parse(values.get(key) ?? "") / 1000 : NaN);
  return { from: date("from"), to: date("to") };
}

/**
 * The menu of recent times and the two fields for an exact one.
 * @param {Editable} editable
 */
function timePicker({ prefix, query, pinned, load }) {
  const filters = query.filter((pair) => !isTimeParameter(pair));
  const given = new URLSearchParams(query);
  const chosen = given.has("to") ? FIXED_TIME : (given.get("from") ?? "");
  const choices = [["", server?.isFleet ? "Latest hour with data" : "All data"], ...RECENT_TIMES];
  if (!choices.some(([value]) => value === chosen)) {
    choices.push([chosen, chosen === FIXED_TIME ? "Fixed time" : `Since ${chosen}`]);
  }
  const options = choices.map(([value, title]) => new Option(title, value, false, value === chosen));
  const recent = menu(`${prefix}recent`, "Recent time", options);
  const withoutTimes = { time: "", window: "" };
  recent.onchange = () => load(recent.value ? [["from", recent.value], ...filters] : filters, withoutTimes);

  const dates = datesOf(pinned);
  const [from, to] = /** @type {const} */ (["from", "to"]).map((key) => {
    const made = field(prefix + key, key, "datetime-local");
    made.step = "1";
    made.value = dates[key] ? localTime(dates[key]) : "";
    return made;
  });
  const show = () => {
    const span = { from: Date.parse(from.value) / 1000, to: Date.parse(to.value) / 1000 };
    load([...timePairs(span), ...filters], withoutTimes);
  };
  const zone = element("span.soft", ` ${zoneName(dates.to || Date.now() / 1000)} `);
  return form(`${prefix}times`, show, recent, " ", from, " to ", to, zone, element("button", "Show"));
}

/**
 * The form that adds a filter, and a button to remove each one that is in use.
 * @param {Editable} editable
 */
function filterPicker({ prefix, query, load }) {
  const labels = data?.picker?.labels ?? {};
  const names = Object.keys(labels);
  const label = menu(`${prefix}label`, "Label", names.map((name) => new Option(name, name, false, name === "service")));
  const value = field(`${prefix}value`, "Value", "text");
  const values = element("datalist");
  values.id = `${prefix}values`;
  value.autocomplete = "off";
  value.setAttribute("list", values.id);
  label.onchange = () => values.replaceChildren(...(labels[label.value] ?? []).map((text) => new Option(text, text)));
  label.dispatchEvent(new Event("change"));
  const add = () => load([...query, [label.value, value.value]]);
  const adder = form(`${prefix}filter`, add, label, " = ", value, values, " ", element("button", "Filter"));
  adder.hidden = !names.length;

  const inUse = element("nav.filters");
  inUse.id = `${prefix}filters`;
  inUse.ariaLabel = "Filters in use";
  for (const filter of query.filter((pair) => !server?.isLive || !isTimeParameter(pair))) {
    inUse.append(button(`✕ ${filter.join(" = ")}`, () => load(query.filter((pair) => pair !== filter))));
  }
  return [adder, inUse];
}

/**
 * @param {Editable} editable
 * @param {...HTMLElement} title
 */
function selectionEditor(editable, ...title) {
  return element("div.choice", ...title, ...(server?.isLive ? [timePicker(editable)] : []), ...filterPicker(editable));
}

/** The links from a selection to comparisons with it. */
function comparisonLinks() {
  const query = pinnedQuery();
  const { from, to } = datesOf(query);
  /**
   * @param {string} title
   * @param {number} seconds
   */
  const earlier = (title, seconds) =>
    link(comparisonAddress(withPairs(query, timePairs({ from: from - seconds, to: to - seconds })), query), title);
  const times = from && to ? [earlier("the time before", to - from), earlier("a day earlier", DAY_S)] : [];
  const labels = link(comparisonAddress(query, query, { scale: "total" }), "other labels or times");
  const state = isFollowing() ? "Following new data." : "";
  const permanent = server?.isLive ? [link(addressOf(query), "Link to exactly this view")] : [];
  return element("div.links.soft", "Compare with", ...times, labels, ...permanent, state);
}

function comparisonEditors() {
  /**
   * @param {Query} query
   * @param {string} side
   * @returns {Query}
   */
  const sideOf = (query, side) => [...new URLSearchParams(new URLSearchParams(query).get(side) ?? "")];
  const editors = ["before", "after"].map((side) => {
    /** @type {Editable["load"]} */
    const load = (query) => goTo(`?${queryText(withPairs(pinnedQuery(), [[side, queryText(query)]]))}${location.hash}`);
    const query = sideOf(pinnedQuery(), side);
    const editor = selectionEditor({ prefix: `${side}-`, query, pinned: query, load }, element("b", side));
    editor.append(link(addressOf(query, { zoom: "" }), "Open by itself"));
    return editor;
  });
  const chosen = new URLSearchParams(location.search).get("scale") ?? "time";
  const choices = [["time", "the same length of time"], ["total", "the same total, to compare shares"]];
  const scale = menu("scale", "Scale", choices.map(([value, title]) => new Option(title, value, false, value === chosen)));
  scale.onchange = () => goTo(`?${queryText(withPairs(pinnedQuery(), [["scale", scale.value]]))}${location.hash}`);
  return [...editors, element("div.links.soft", element("label", "Give both sides ", scale))];
}

/** It leaves alone what the user is typing in. */
function drawPicker() {
  const picker = part("#picker");
  picker.hidden = !server?.canReload;
  if (picker.hidden || (picker.contains(document.activeElement) && document.activeElement?.matches("input, select"))) return;
  if (server?.isComparison) {
    picker.replaceChildren(...comparisonEditors());
    return;
  }
  /** @type {Editable["load"]} */
  const load = (query, changes) => goTo(addressOf(query, changes));
  const editor = selectionEditor({ prefix: "", query: addressQuery(), pinned: pinnedQuery(), load });
  picker.replaceChildren(editor, ...(data ? [comparisonLinks()] : []));
}
