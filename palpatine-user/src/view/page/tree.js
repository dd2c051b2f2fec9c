// The call tree. It opens along its heaviest paths, and the address holds what the user has changed of that.

/** @typedef {{node: number, depth: number, key: string, isOpen: boolean, hasChildren: boolean}} Branch */

/** A row is open at first if it has this share of the selection. */
const OPEN_SHARE = 0.3;
const MOST_BRANCHES = 400;
const INDENT = 10;
/** Rows are indented no further, so that a deep stack leaves room for its names. */
const MOST_INDENT = 240;

/**
 * A short key for a row, from its caller's and its own frame.
 * @param {string} text
 */
function branchKey(text) {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = (Math.imul(hash, 31) + text.charCodeAt(index)) >>> 0;
  return hash.toString(36);
}

function flippedBranches() {
  return new Set(setting("open").split(".").filter(Boolean));
}

/** @param {string} key */
function flipBranch(key) {
  const flipped = flippedBranches();
  if (!flipped.delete(key)) flipped.add(key);
  change({ open: [...flipped].join(".") }, { step: "tree" });
}

/**
 * The rows that are in view, each before those that it calls.
 * @param {Tree} tree
 * @param {Float64Array} totals
 * @returns {Branch[]}
 */
function visibleBranches(tree, totals) {
  const children = childrenByNode(tree, totals);
  const flipped = flippedBranches();
  /**
   * The lightest first, since the walk takes from the end.
   * @param {{node: number, depth: number, key: string}} caller
   */
  const calleesOf = (caller) =>
    (children.get(caller.node) ?? [])
      .sort((a, b) => totals[a] - totals[b])
      .slice(-MOST_BRANCHES)
      .map((node) => ({ node, depth: caller.depth + 1, key: branchKey(caller.key + frameKey(tree, node)) }));
  const branches = [];
  const pending = calleesOf({ node: ROOT, depth: -1, key: "" });
  for (let next = pending.pop(); next && branches.length < MOST_BRANCHES; next = pending.pop()) {
    const isOpen = totals[next.node] >= OPEN_SHARE * totals[ROOT] !== flipped.has(next.key);
    branches.push({ ...next, isOpen, hasChildren: children.has(next.node) });
    if (isOpen) pending.push(...calleesOf(next));
  }
  return branches;
}

/**
 * Up and Down move. Right opens a row or enters it, and Left closes it or goes to its caller.
 * @param {KeyboardEvent} event
 * @param {Branch[]} branches
 * @param {number} index
 */
function onBranchKey(event, branches, index) {
  const { key, depth, isOpen, hasChildren } = branches[index];
  const caller = branches.slice(0, index).map((branch) => branch.depth).lastIndexOf(depth - 1);
  const target = { ArrowUp: index - 1, ArrowDown: index + 1, ArrowRight: index + 1, ArrowLeft: caller }[event.key];
  if (target === undefined) return;
  event.preventDefault();
  if (hasChildren && event.key === (isOpen ? "ArrowLeft" : "ArrowRight")) flipBranch(key);
  else /** @type {HTMLElement | undefined} */ (part("#tree").querySelectorAll(".branch > button:last-child")[target])?.focus();
}

function drawTree() {
  part("#tree").hidden = Boolean(data.diff) || !data.events.length;
  if (part("#tree").hidden) return;
  const { tree, weights } = flameGraphs[0].stacks;
  const { totals } = flameGraphs[0];
  const { unit } = data.events[chosenEvent()];
  const branches = visibleBranches(tree, totals);
  const rows = branches.map(({ node, depth, key, isOpen, hasChildren }, index) => {
    const twist = hasChildren ? button(isOpen ? "▾" : "▸", () => flipBranch(key), `twist ${key}`) : element("span");
    twist.classList.add("twist");
    twist.title = "";
    twist.tabIndex = -1;
    const name = nodeName(tree, node);
    const select = () => (isProgram(tree, tree.owners[node]) ? flipBranch(key) : selectFunction(name));
    const title = button(writtenName(name), select, `branch ${key}`);
    // The whole tree is one stop for the Tab key.
    title.tabIndex = index ? -1 : 0;
    title.onkeydown = (event) => onBranchKey(event, branches, index);
    if (hasChildren) title.ariaExpanded = String(isOpen);
    const cell = element("div.branch", twist, title);
    cell.style.marginLeft = `${Math.min(MOST_INDENT, depth * INDENT)}px`;
    const own = setting("invert") ? [] : [element("td", weights[node] ? percent(weights[node] / totals[ROOT]) : "")];
    return element(
      name === setting("function") ? "tr.chosen" : "tr",
      element("td", percent(totals[node] / totals[ROOT])),
      element("td", amount(totals[node], unit)),
      ...own,
      element("td.name", cell),
    );
  });
  const titles = ["total", data.events[chosenEvent()].name, ...(setting("invert") ? [] : ["self"])];
  const header = [...titles.map((text) => element("th", text)), element("th.name", "function")];
  const hint = branches.length >= MOST_BRANCHES ? "There are more rows; close some, or select a function." : "";
  part("#tree .scroll").replaceChildren(table(header, rows), element("p.hint", hint));
}
