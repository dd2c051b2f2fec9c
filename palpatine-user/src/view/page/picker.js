// A served page's filters and time picker. They choose what the server loads, so they live in the
// URL's query, which unlike its fragment is sent with the request.

/** The end of a request's query, which tells the server which of its selections this page shows. */
const VIEW_PARAMETER = data.picker ? `&view=${data.picker.view}` : "";

/**
 * Loads the page of another selection. Of this page's settings, only the theme still applies there.
 * @param {Query} query
 */
function loadSelection(query) {
  const fragment = setting("theme") ? `#theme=${setting("theme")}` : "";
  const address = new URL(`?${new URLSearchParams(query)}${fragment}`, location.href);
  // Going to an address that differs at most in its fragment may not reach the server.
  if (address.search === location.search) location.reload();
  else location.assign(address);
}

/**
 * A time as a `datetime-local` field holds it: in the local zone, and without naming the zone.
 * @param {number} unixSeconds
 */
function localTime(unixSeconds) {
  const time = new Date(unixSeconds * 1000);
  const shifted = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, "2026-01-01T00:00:00".length);
}

/** @param {Query[number]} pair */
function isTimeParameter([key]) {
  return key === "from" || key === "to";
}

/**
 * Fills in the list of recent times and the two fields for an exact time.
 * @param {Query} query
 */
function setUpTimePicker(query) {
  const times = query.filter(isTimeParameter);
  const filters = query.filter((pair) => !isTimeParameter(pair));

  const recent = find("#recent", HTMLSelectElement);
  const onlyTime = times.length === 1 ? times[0][1] : "";
  recent.value = [...recent.options].some((option) => option.value === onlyTime) ? onlyTime : "";
  recent.onchange = () => {
    loadSelection(recent.value ? [["from", recent.value], ...filters] : filters);
  };

  const from = find("#from", HTMLInputElement);
  const to = find("#to", HTMLInputElement);
  const timeZero = data.summary.start_unix_s ?? 0;
  from.value = localTime(timeZero + drawnSpan().from);
  to.value = localTime(timeZero + drawnSpan().to);
  part("#times").onsubmit = (event) => {
    event.preventDefault();
    const start = new Date(from.value).toISOString();
    const end = new Date(to.value).toISOString();
    loadSelection([["from", start], ["to", end], ...filters]);
  };
}

/**
 * Fills in the form that adds a filter, and shows a button to remove each one that is in use.
 * @param {Picker} picker
 */
function setUpFilters({ query, labels }) {
  const label = find("#label", HTMLSelectElement);
  for (const name of Object.keys(labels)) {
    label.append(new Option(name, name, false, name === "service"));
  }
  const suggestValues = () => {
    const values = labels[label.value] ?? [];
    part("#values").replaceChildren(...values.map((value) => new Option(value, value)));
  };
  label.onchange = suggestValues;
  suggestValues();

  part("#filter").onsubmit = (event) => {
    event.preventDefault();
    loadSelection([...query, [label.value, find("#value", HTMLInputElement).value]]);
  };
  for (const filter of query.filter((pair) => !isTimeParameter(pair))) {
    const remove = () => loadSelection(query.filter((pair) => pair !== filter));
    part("#filters").append(button(`✕ ${filter.join(" = ")}`, remove));
  }
}

function setUpPicker() {
  const { picker } = data;
  if (!picker) return;
  part("#picker").hidden = false;
  part("#times").hidden = !picker.isLive;
  if (picker.error) {
    const text = `${picker.error}. The page shows the last selection that worked.`;
    part("#refusal").replaceChildren(...prose(text));
  }
  setUpTimePicker(picker.query);
  setUpFilters(picker);
}
