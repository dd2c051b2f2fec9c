// The served page's filters and time picker. They are in the address's query, which the server reads.

/** The part of a request that says which of the server's selections this page shows. */
const viewQuery = data.picker ? `&view=${data.picker.view}` : "";

/** @param {[string, string][]} query */
function reload(query) {
  const theme = setting("theme") ? `#theme=${setting("theme")}` : "";
  const address = new URL(`?${new URLSearchParams(query)}${theme}`, location.href);
  if (address.search === location.search) location.reload();
  else location.assign(address);
}

/** @param {number} seconds Since 1970. @returns {string} As a `datetime-local` field holds it. */
function localTime(seconds) {
  const time = new Date(seconds * 1000);
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

function drawPicker() {
  if (!data.picker) return;
  const { query, labels, isLive, error } = data.picker;
  const isTime = (/** @type {[string, string]} */ [key]) => key === "from" || key === "to";
  const [times, filters] = [query.filter(isTime), query.filter((pair) => !isTime(pair))];
  const [recent, name] = [find("#recent", HTMLSelectElement), find("#label", HTMLSelectElement)];
  const [from, to, value] = ["#from", "#to", "#value"].map((field) => find(field, HTMLInputElement));
  part("#picker").hidden = false;
  part("#times").hidden = !isLive;
  part("#refusal").replaceChildren(...prose(error ? `${error}. The page shows the last selection that worked.` : ""));

  const [start, end] = (data.detail.span ?? [0, 0]).map((time) => (data.summary.start_unix_s ?? 0) + time);
  [from.value, to.value] = [localTime(start), localTime(end)];
  recent.value = times.length === 1 && [...recent.options].some((option) => option.value === times[0][1]) ? times[0][1] : "";
  recent.onchange = () => reload(recent.value ? [["from", recent.value], ...filters] : filters);
  part("#times").onsubmit = (event) => {
    event.preventDefault();
    reload([["from", new Date(from.value).toISOString()], ["to", new Date(to.value).toISOString()], ...filters]);
  };

  name.append(...Object.keys(labels).map((key) => new Option(key, key, false, key === "service")));
  name.onchange = () => part("#values").replaceChildren(...(labels[name.value] ?? []).map((text) => new Option(text, text)));
  name.dispatchEvent(new Event("change"));
  part("#filter").onsubmit = (event) => {
    event.preventDefault();
    reload([...query, [name.value, value.value]]);
  };
  part("#filters").append(...filters.map((pair) => button(`✕ ${pair.join(" = ")}`, () => reload(query.filter((other) => other !== pair)))));
}
