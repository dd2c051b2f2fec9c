// The selected function: its callers, its callees and its instructions.

/** How many callers are listed, and how many callees. */
const MOST_NEIGHBOURS = 12;
/** A listing opens with its hottest instruction this far from the top, which is near its middle. */
const HOTTEST_OFFSET = 180;

const LISTING_HINT =
  "Shares of its own samples in the whole source. " +
  "A sample usually lands just after the slow instruction.";
const NO_LISTING_HINT =
  "Its code isn't here. `palpatine record` keeps that of functions with 0.5% or more of the " +
  "samples, outside the kernel; inlined code is in its caller.";

/**
 * Selects a function and scrolls to it, or clears it if it is selected.
 * @param {string} name
 */
function selectFunction(name) {
  toggle("function", name);
  if (setting("function")) part("#function").scrollIntoView({ block: "nearest" });
}

/**
 * The tables of a function's callers and of its callees. A comparison shows those after the change.
 * @param {string} name
 */
function neighbourTables(name) {
  const { tree } = detail;
  const weights = selfWeights(selection(chosenEvent(), data.diff ? AFTER : undefined));
  const totals = inclusiveWeights(tree, weights);
  const isOutermost = outermostCalls(tree);
  /** @type {Map<string, number>} */
  const callers = new Map();
  /** @type {Map<string, number>} */
  const callees = new Map();
  for (let node = ROOT + 1; node < totals.length; node++) {
    if (!totals[node] || !isOutermost[node] || tree.parents[node] === ROOT) continue;
    const caller = nodeName(tree, tree.parents[node]);
    const callee = nodeName(tree, node);
    if (callee === name) callers.set(caller, (callers.get(caller) ?? 0) + totals[node]);
    if (caller === name) callees.set(callee, (callees.get(callee) ?? 0) + totals[node]);
  }
  return [
    neighbourTable("Callers", callers, totals[ROOT]),
    neighbourTable("Callees", callees, totals[ROOT]),
  ];
}

/**
 * @param {string} title
 * @param {Map<string, number>} weights By name.
 * @param {number} whole The weight of the selection.
 */
function neighbourTable(title, weights, whole) {
  const heaviestFirst = [...weights].sort(([, a], [, b]) => b - a);
  const rows = heaviestFirst.slice(0, MOST_NEIGHBOURS).map(([name, weight]) => {
    return element("tr", element("td", percent(weight / whole)), nameCell(name, weight / whole));
  });
  const content = rows.length ? table([], rows) : element("p.hint", "None.");
  return element("div", element("h3", title), content);
}

/**
 * A function's instructions, each run of them below the source line that it comes from.
 * @param {AnnotatedFunction} annotated
 * @returns {{box: HTMLElement, hottest: HTMLElement | null}} `hottest` is a row in the box.
 */
function listing({ self, loops, instructions }) {
  const event = data.events[chosenEvent()].name;
  const body = element("tbody");
  let hottest = null;
  let hottestShare = -1;
  for (const [index, instruction] of instructions.entries()) {
    const { file, line, source } = instruction;
    const address = Number(instruction.address);
    const isInLoop = loops.some(({ first, last }) => {
      return address >= Number(first) && address <= Number(last);
    });
    const loopClass = isInLoop ? ".loop" : "";

    const previous = instructions[index - 1];
    if (file && (file !== previous?.file || line !== previous.line)) {
      const text = `${fileName(file)}:${line}  ${source ?? ""}`;
      const cell = element(`td.text.soft${loopClass}`, text);
      body.append(element("tr", element("td"), element("td"), cell));
    }

    const share = instruction.self[event] / self[event] || 0;
    const row = element(
      "tr",
      element("td", share ? percent(share) : ""),
      element("td.soft", instruction.address),
      element(`td.text${loopClass}`, `  ${instruction.text}`, accessNote(instruction)),
    );
    // The square root lets a small share show too.
    row.style.background = `rgb(230 159 0 / ${Math.min(0.7, 0.9 * Math.sqrt(share))})`;
    body.append(row);
    if (share > hottestShare) {
      hottest = row;
      hottestShare = share;
    }
  }
  return { box: element("div.scroll.code", element("table", body)), hottest };
}

/**
 * How a load or a store moves, and where it goes, as far as that is known.
 * @param {Instruction} instruction
 */
function accessNote({ access, stride_bytes: stride, object }) {
  const measured = stride === undefined ? "" : `stride ${stride}`;
  const parts = [access === "constant" ? measured : access, object && `in ${object}`];
  const note = parts.filter(Boolean).join(", ");
  return element("span.soft", note && `    # ${note}`);
}

/**
 * Asks the server for the instructions of the functions with a name, and keeps them.
 * @param {string} name
 */
async function fetchInstructions(name) {
  const query = new URLSearchParams({ function: name });
  const response = await fetch(`instructions?${query}${VIEW_PARAMETER}`);
  const annotation = await response.json();
  // A computed key makes a property of its own for any name, even for `__proto__`.
  data.annotated = { ...data.annotated, [name]: annotation };
}

async function drawInspector() {
  const name = setting("function");
  const holder = part("#function");
  holder.hidden = !name || !data.events.length;
  if (holder.hidden) return;
  const title = element("h2", writtenName(name));
  holder.replaceChildren(title, element("div.pair", ...neighbourTables(name)));
  if (data.diff) return;

  if (data.isServed && !Object.hasOwn(data.annotated, name)) {
    await fetchInstructions(name);
    // Meanwhile the user may have moved on, or a later redraw may have got its answer first.
    if (setting("function") !== name || holder.querySelector(".code")) return;
  }
  const functions = Object.hasOwn(data.annotated, name) ? data.annotated[name].functions : [];
  const listings = functions.map(listing);
  holder.append(
    element("h3", "Source and assembly"),
    remark(listings.length ? LISTING_HINT : NO_LISTING_HINT),
    ...listings.map(({ box }) => box),
  );
  // A row has a position only once it is in the document.
  for (const { box, hottest } of listings) {
    if (hottest) box.scrollTop = hottest.offsetTop - HOTTEST_OFFSET;
  }
}
