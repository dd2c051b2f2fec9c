// The table of functions. A row is an index of the tree's functions.

/**
 * A column of figures.
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: number) => number} value What it sorts by. It is 0 for a row that has no cost.
 * @property {(row: number) => string} text
 */

/** How many rows are in the table at once. A search reaches the others. */
const MOST_ROWS = 200;
/** How many of the first events get a column. All up to the chosen one get one in any case. */
const MOST_EVENT_COLUMNS = 4;

/**
 * A cell with a button that selects a function.
 * @param {string} name
 * @param {number} share Shown as a bar behind the name.
 * @param {string} list What tells its button from those of that function in other lists.
 */
function nameCell(name, share, list) {
  const cell = element("td.name", button(writtenName(name), () => selectFunction(name), `${list} ${name}`));
  paintShare(cell, share);
  return cell;
}

/**
 * @param {string} title
 * @param {Float64Array} weights By function.
 * @param {number} whole
 * @returns {Column}
 */
function shareColumn(title, weights, whole) {
  return { title, value: (row) => weights[row], text: (row) => percent(weights[row] / whole) };
}

/**
 * @param {string} title
 * @param {Float64Array} weights By function, in the chosen event's unit.
 * @returns {Column}
 */
function amountColumn(title, weights) {
  const { unit } = data.events[chosenEvent()];
  return { title, value: (row) => weights[row], text: (row) => amount(weights[row], unit) };
}

/** @returns {Column[]} The chosen event's self and total cost, and the other events' self cost. */
function profileColumns() {
  const chosen = chosenEvent();
  const { self, total, whole } = functionCosts(selection(chosen));
  const columns = [
    shareColumn("self", self, whole),
    amountColumn(data.events[chosen].name, self),
    shareColumn("total", total, whole),
  ];
  const events = data.events.slice(0, Math.max(MOST_EVENT_COLUMNS, chosen + 1));
  for (const [event, { name }] of events.entries()) {
    if (event === chosen) continue;
    const costs = functionCosts(selection(event));
    columns.push(shareColumn(name, costs.self, costs.whole));
  }
  return columns;
}

/** @returns {Column[]} The change in self cost, and that cost on both sides. */
function comparisonColumns() {
  const chosen = chosenEvent();
  const before = functionCosts(selection(chosen, BEFORE)).self;
  const after = functionCosts(selection(chosen, AFTER)).self;
  const sizes = amountColumn("change", after.map((weight, row) => Math.abs(weight - before[row])));
  /** @param {number} row */
  const withSign = (row) => `${after[row] < before[row] ? "−" : "+"}${sizes.text(row)}`;
  const changes = { ...sizes, text: withSign };
  return [changes, amountColumn("before", before), amountColumn("after", after)];
}

/**
 * A cell of the header, which sorts by its column.
 * @param {string} tag
 * @param {string} title
 * @param {Column} sortedBy
 */
function sortingHeader(tag, title, sortedBy) {
  const text = title === (setting("sort") || sortedBy.title) ? `${title} ▾` : title;
  return element(tag, button(text, () => change({ sort: title }), `sort ${title}`));
}

/**
 * The functions that have some cost, and that the search matches.
 * @param {Column[]} columns
 * @param {Set<string> | null} allowed The only names to list, or null for all.
 */
function listedRows(columns, allowed) {
  const { names } = detail.tree;
  const search = searchText();
  return [...names.keys()].filter((row) => {
    if (!columns.some((column) => column.value(row))) return false;
    if (search && !writtenName(names[row]).toLowerCase().includes(search)) return false;
    return !allowed || allowed.has(names[row]);
  });
}

function drawFunctions() {
  const holder = part("#functions .scroll");
  if (!data.events.length) {
    holder.replaceChildren(remark("This source has no stacks. `palpatine record` takes them."));
    return;
  }
  const { names, libraries } = detail.tree;
  const columns = data.diff ? comparisonColumns() : profileColumns();
  // A comparison knows what is significant for its first event only.
  const changed = chosenEvent() === 0 && !searchText() ? changedFunctions() : null;
  const rows = listedRows(columns, changed);
  const sortedBy = columns.find(({ title }) => title === setting("sort")) ?? columns[0];
  if (setting("sort") === "function") rows.sort((a, b) => (names[a] < names[b] ? -1 : 1));
  else rows.sort((a, b) => sortedBy.value(b) - sortedBy.value(a));

  const header = [
    ...columns.map(({ title }) => sortingHeader("th", title, sortedBy)),
    sortingHeader("th.name", "function", sortedBy),
    element("th.name.soft", "library"),
  ];
  const largest = rows.reduce((most, row) => Math.max(most, sortedBy.value(row)), 0);
  const lines = rows.slice(0, MOST_ROWS).map((row) =>
    element(
      names[row] === setting("function") ? "tr.chosen" : "tr",
      ...columns.map((column) => element("td", column.text(row))),
      nameCell(names[row], sortedBy.value(row) / largest, "function"),
      element("td.name.soft", libraries[row]),
    ),
  );
  let hint = "";
  if (rows.length > MOST_ROWS) {
    hint = `${(rows.length - MOST_ROWS).toLocaleString("en")} more; search to find them.`;
  } else if (changed) {
    hint = "Changes within sampling noise are hidden; search to find them.";
  }
  holder.replaceChildren(table(header, lines), element("p.hint", hint));
}
