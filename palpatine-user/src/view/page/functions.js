// The table of functions, and one function's callers, callees and instructions.

const MOST_ROWS = 200;

/** @param {string} name @param {number} share Shown as a bar behind it. */
function nameCell(name, share) {
  const cell = element("td.name", button(name, () => selectFunction(name)));
  cell.style.background = `linear-gradient(to right, var(--wash) ${100 * share}%, transparent 0)`;
  return cell;
}

/** @returns {{title: string, key: (row: number) => number, text: (row: number) => string}[]} */
function functionColumns() {
  const chosen = chosenEvent();
  const { name, isTime } = data.events[chosen];
  if (data.diff) {
    const [before, after] = [1, 2].map((side) => costs(chosen, side).own);
    const rise = (/** @type {number} */ row) => after[row] - before[row];
    return [
      { title: "change", key: (row) => Math.abs(rise(row)), text: (row) => `${rise(row) < 0 ? "−" : "+"}${amount(Math.abs(rise(row)), isTime)}` },
      { title: "before", key: (row) => before[row], text: (row) => amount(before[row], isTime) },
      { title: "after", key: (row) => after[row], text: (row) => amount(after[row], isTime) },
    ];
  }
  const all = data.events.slice(0, Math.max(4, chosen + 1)).map((_, event) => costs(event));
  const { own, total, whole } = all[chosen];
  const share = (/** @type {string} */ title, /** @type {Float64Array} */ values, /** @type {number} */ sum) => ({ title, key: (/** @type {number} */ row) => values[row], text: (/** @type {number} */ row) => percent(values[row] / sum) });
  const others = all.flatMap((other, event) => (event === chosen ? [] : [share(data.events[event].name, other.own, other.whole)]));
  return [share("self", own, whole), { title: name, key: (row) => own[row], text: (row) => amount(own[row], isTime) }, share("total", total, whole), ...others];
}

function drawFunctions() {
  const holder = part("#functions .scroll");
  if (!data.events.length) return holder.replaceChildren(remark("This source has no stacks. `palpatine record` takes them."));
  const { names, libraries } = detail.tree;
  const [columns, search] = [functionColumns(), setting("search").toLowerCase()];
  const changed = data.diff && !chosenEvent() && !search ? new Set(data.diff.rows.filter((row) => row.significant).map((row) => row.name)) : null;
  const rows = [...names.keys()].filter((row) => columns.some(({ key }) => key(row)) && (!search || names[row].toLowerCase().includes(search)) && (changed?.has(names[row]) ?? true));
  const sorted = columns.find(({ title }) => title === setting("sort")) ?? columns[0];
  rows.sort(setting("sort") === "function" ? (a, b) => (names[a] < names[b] ? -1 : 1) : (a, b) => sorted.key(b) - sorted.key(a));
  const largest = rows.reduce((most, row) => Math.max(most, sorted.key(row)), 0);
  const title = (/** @type {string} */ text, tag = "th") => element(tag, button(text === (setting("sort") || sorted.title) ? `${text} ▾` : text, () => change({ sort: text }), `sort ${text}`));
  const line = (/** @type {number} */ row) =>
    element(names[row] === setting("function") ? "tr.chosen" : "tr", ...columns.map(({ text }) => element("td", text(row))), nameCell(names[row], sorted.key(row) / largest), element("td.name.soft", libraries[row]));
  const more = rows.length > MOST_ROWS ? `${(rows.length - MOST_ROWS).toLocaleString("en")} more; search to find them.` : changed ? "Changes within sampling noise are hidden; search to find them." : "";
  holder.replaceChildren(table([...columns.map((column) => title(column.title)), title("function", "th.name"), element("th.name.soft", "library")], rows.slice(0, MOST_ROWS).map(line)), element("p.hint", more));
}

/** @param {string} name @returns {HTMLElement[]} Its callers, and its callees. */
function neighbours(name) {
  const { names, parents, owners } = detail.tree;
  const [total, isOutermost] = [inclusive(parents, ownWeights(chosenEvent(), data.diff ? 2 : undefined)), outermost(detail.tree)];
  /** @type {Map<string, number>[]} */
  const sides = [new Map(), new Map()];
  for (let node = 1; node < parents.length; node++) {
    const pair = [names[owners[node]], names[owners[parents[node]]]];
    sides.forEach((side, own) => pair[own] === name && total[node] && parents[node] && isOutermost[node] && side.set(pair[1 - own], (side.get(pair[1 - own]) ?? 0) + total[node]));
  }
  return sides.map((side, at) => {
    const rows = [...side].sort((a, b) => b[1] - a[1]).slice(0, 12).map(([other, weight]) => element("tr", element("td", percent(weight / total[0])), nameCell(other, weight / total[0])));
    rows.forEach((row) => row.querySelectorAll("td")[1].style.setProperty("width", "100%"));
    return element("div", element("h3", at ? "Callees" : "Callers"), rows.length ? table([], rows) : element("p.hint", "None."));
  });
}

/** @param {Annotation["functions"][number]} annotated */
function listing({ self, loops, instructions }) {
  const event = data.events[chosenEvent()].name;
  const rows = instructions.flatMap((instruction, at) => {
    const { address, file, line, source, text } = instruction;
    const share = instruction.self[event] / self[event] || 0;
    const kind = loops.some((hot) => Number(address) >= Number(hot.first) && Number(address) <= Number(hot.last)) ? ".loop" : "";
    const row = element("tr", element("td", share ? percent(share) : ""), element("td.soft", address), element(`td.text${kind}`, `  ${text}`));
    row.style.background = `rgb(230 159 0 / ${Math.min(0.7, 1.5 * Math.sqrt(share) * 0.6)})`;
    row.dataset.share = String(share);
    const isNew = file && (file !== instructions[at - 1]?.file || line !== instructions[at - 1].line);
    return isNew ? [element("tr", element("td"), element("td"), element(`td.text.soft${kind}`, `${file.split("/").pop()}:${line}  ${source ?? ""}`)), row] : [row];
  });
  const body = element("tbody");
  rows.forEach((row) => body.append(row));
  return element("div.scroll.code", element("table", body));
}

async function drawFunction() {
  const [name, holder] = [setting("function"), part("#function")];
  holder.hidden = !name || !data.events.length;
  if (holder.hidden) return;
  holder.replaceChildren(element("h2", name), element("div.pair", ...neighbours(name)));
  if (data.diff) return;
  if (data.isServed && !Object.hasOwn(data.annotated, name)) {
    data.annotated = { ...data.annotated, [name]: await (await fetch(`instructions?${new URLSearchParams({ function: name })}${viewQuery}`)).json() };
    if (setting("function") !== name || holder.querySelector(".code")) return;
  }
  const listings = Object.hasOwn(data.annotated, name) ? data.annotated[name].functions.map(listing) : [];
  const hint = listings.length ? "Shares of its own samples in the whole source. A sample usually lands just after the slow instruction." : "Its code isn't here. `palpatine record` keeps that of functions with 0.5% or more of the samples, outside the kernel; inlined code is in its caller.";
  holder.append(element("h3", "Source and assembly"), remark(hint), ...listings);
  for (const shown of listings) {
    const hottest = [...shown.querySelectorAll("tr")].reduce((best, row) => (Number(row.dataset.share) > Number(best.dataset.share ?? -1) ? row : best));
    shown.scrollTop = hottest.offsetTop - 180;
  }
}
