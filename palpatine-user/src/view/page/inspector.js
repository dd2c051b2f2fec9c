// The selected function: its callers, its callees and its instructions.

/** How many callers are listed, and how many callees. */
const MOST_NEIGHBOURS = 12;
/** A listing opens with its hottest instruction this far from the top, which is near its middle. */
const HOTTEST_OFFSET = 180;

const LISTING_HINT = "A sample usually lands just after the slow instruction.";
const NO_LISTING_HINT =
  "Its code isn't here. `palpatine record` keeps that of functions with 0.5% or more of the " +
  "samples, outside the kernel; inlined code is in its caller.";

/** @type {Element | null} What had the focus before the panel took it. */
let focusBeforePanel = null;
/** @type {{key: string, answer: Promise<{functions: AnnotatedFunction[]}>} | null} The last that was asked for. */
let askedInstructions = null;

/**
 * Selects a function and moves the focus to its panel, or clears it if it is selected.
 * @param {string} name
 */
function selectFunction(name) {
  const panel = part("#function");
  if (!panel.contains(document.activeElement)) focusBeforePanel = document.activeElement;
  toggle("function", name);
  if (!setting("function")) return;
  panel.focus({ preventScroll: true });
  panel.scrollIntoView({ block: "nearest" });
}

/** Clears the function, and gives the focus back to what selected it. */
function closeInspector() {
  change({ function: "" });
  if (!(focusBeforePanel instanceof HTMLElement)) return;
  const { key } = focusBeforePanel.dataset;
  (key ? elementWithKey(key) : focusBeforePanel)?.focus();
}

/**
 * The name of a node's caller, or null if it is the outermost function of its stack.
 * @param {Tree} tree
 * @param {number} node
 */
function callerName(tree, node) {
  const parent = tree.parents[node];
  return parent === ROOT || isProgram(tree, tree.owners[parent]) ? null : nodeName(tree, parent);
}

/**
 * Whether a node's stack has the same call further out, whose weight already includes this one's.
 * @param {Tree} tree
 * @param {number} node
 */
function repeatsCall(tree, node) {
  for (let outer = tree.parents[node]; outer !== ROOT; outer = tree.parents[outer]) {
    if (nodeName(tree, outer) === nodeName(tree, node) && callerName(tree, outer) === callerName(tree, node)) return true;
  }
  return false;
}

/**
 * The tables of a function's callers and of its callees. A comparison shows those after the change.
 * @param {string} name
 */
function neighbourTables(name) {
  const { tree } = detail;
  const weights = selfWeights(selection(chosenEvent(), data.diff ? AFTER : undefined));
  const totals = inclusiveWeights(tree, weights);
  /** @type {Map<string, number>} */
  const callers = new Map();
  /** @type {Map<string, number>} */
  const callees = new Map();
  for (let node = ROOT + 1; node < totals.length; node++) {
    const caller = callerName(tree, node);
    const callee = nodeName(tree, node);
    if (!totals[node] || caller === null || (caller !== name && callee !== name) || repeatsCall(tree, node)) continue;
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
    return element("tr", element("td", percent(weight / whole)), nameCell(name, weight / whole, title));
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
  let hottestShare = 0;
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
 * The code of the functions with a name.
 * @param {string} name
 * @returns {Promise<{functions: AnnotatedFunction[], isOfSelection: boolean}>}
 */
async function annotatedFunctions(name) {
  const choice = choiceParameters();
  if (data.isServed) {
    /** @type {Query} */
    const parameters = [["function", name], ...choice];
    const key = queryText([...parameters, ...pinnedQuery()]);
    if (askedInstructions?.key !== key) askedInstructions = { key, answer: ask("instructions", parameters) };
    return { functions: (await askedInstructions.answer).functions, isOfSelection: choice.length > 0 };
  }
  const functions = Object.hasOwn(data.annotated, name) ? data.annotated[name].functions : [];
  const costs = embeddedFigures()?.instructions;
  if (!costs || !Object.hasOwn(costs, name)) return { functions, isOfSelection: false };
  const event = data.events[chosenEvent()].name;
  const narrowed = functions.map((whole) => {
    const instructions = whole.instructions.map((one) => ({ ...one, self: costs[name][one.address] ?? {} }));
    const sum = instructions.reduce((sum, { self }) => sum + (self[event] ?? 0), 0);
    return { ...whole, instructions, self: { [event]: sum } };
  });
  return { functions: narrowed, isOfSelection: true };
}

/**
 * What the listings' shares are of, or why there are none.
 * @param {number} count How many listings there are.
 * @param {boolean} isOfSelection
 */
function listingHint(count, isOfSelection) {
  if (!count) return isOfSelection ? `It has no samples of its own in ${selectionName()}, or its code isn't here.` : NO_LISTING_HINT;
  if (isOfSelection) return `Shares of its own samples in ${selectionName()}. ${LISTING_HINT}`;
  const caveat = choiceParameters().length ? ", not in the selection" : "";
  return `Shares of its own samples in ${wholeName()}${caveat}. ${LISTING_HINT}`;
}

async function drawInspector() {
  const name = setting("function");
  const holder = part("#function");
  holder.hidden = !name || !data.events.length;
  if (holder.hidden) return;
  const title = element("h2", element("span", writtenName(name)), button("Close", closeInspector));
  holder.replaceChildren(title, element("div.pair", ...neighbourTables(name)));
  if (data.diff) return;

  // If the panel is drawn again meanwhile, this part is no longer in it.
  const code = element("div");
  holder.append(code);
  try {
    const { functions, isOfSelection } = await annotatedFunctions(name);
    const listings = functions.map(listing);
    const hint = remark(listingHint(listings.length, isOfSelection));
    code.append(element("h3", "Source and assembly"), hint, ...listings.map(({ box }) => box));
    // A row has a position only once it is in the document.
    for (const { box, hottest } of listings) {
      if (hottest) box.scrollTop = hottest.offsetTop - HOTTEST_OFFSET;
    }
  } catch (error) {
    askedInstructions = null;
    code.append(remark(sentence(error)));
  }
}
