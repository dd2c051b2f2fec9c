// The flame graph, with its root at the top.

/** @typedef {{node: number, depth: number, left: number, width: number}} Box */

/**
 * The selected stacks.
 * @typedef {object} Stacks
 * @property {Tree} tree
 * @property {Float64Array} weights Each node's self weight, after any change.
 * @property {Float64Array | null} weightsBefore Only in a comparison.
 */

/**
 * The flame graph as it was last laid out.
 * @typedef {object} Flame
 * @property {Tree} tree
 * @property {Float64Array} totals Each node's inclusive weight, after any change.
 * @property {Float64Array | null} totalsBefore Only in a comparison.
 * @property {Box[]} boxes By depth, and then from left to right.
 * @property {number} cursor The index of the box that the keyboard is on.
 */

const FRAME_HEIGHT = 19;
/** A narrower frame is left out with all that it calls, which bounds the work of drawing. */
const NARROWEST_FRAME = 1.5;
const NARROWEST_LABELLED_FRAME = 24;
const BLUE_HUE = 202;
const GREEN_HUE = 95;
const ORANGE_HUE = 26;

/** @type {Flame} */
let flame;

function flameCanvas() {
  return find("#flame canvas", HTMLCanvasElement);
}

/**
 * The selected samples whose stacks hold the selected function, if there is one.
 * @returns {Stacks}
 */
function selectedStacks() {
  const isFocused = focusedStacks();
  /** @param {number} [side] */
  const weightsOf = (side) => {
    const weights = selfWeights(selection(chosenEvent(), side));
    return isFocused ? weights.map((weight, node) => (isFocused[node] ? weight : 0)) : weights;
  };
  const { tree } = detail;
  if (data.diff) return { tree, weights: weightsOf(AFTER), weightsBefore: weightsOf(BEFORE) };
  return { tree, weights: weightsOf(), weightsBefore: null };
}

/**
 * Turns each stack round, so that the leaves are below the root and their callers below them.
 * @param {Stacks} stacks
 * @returns {Stacks}
 */
function invertStacks({ tree, weights, weightsBefore }) {
  /** @type {Tree} */
  const inverted = { ...tree, parents: [ROOT], owners: [tree.owners[ROOT]] };
  /** @type {Map<number, number>} The inverted nodes, by parent and function in one number. */
  const nodes = new Map();
  /**
   * @param {number} parent
   * @param {number} owner
   */
  const childOf = (parent, owner) => {
    const key = parent * tree.names.length + owner;
    let child = nodes.get(key);
    if (child === undefined) {
      child = inverted.parents.length;
      inverted.parents.push(parent);
      inverted.owners.push(owner);
      nodes.set(key, child);
    }
    return child;
  };

  // For each stack that has samples, the node that it ends in once it is turned round.
  const ends = tree.parents.map((_, leaf) => {
    let end = ROOT;
    if (!weights[leaf] && !weightsBefore?.[leaf]) return end;
    for (let node = leaf; node !== ROOT; node = tree.parents[node]) {
      end = childOf(end, tree.owners[node]);
    }
    return end;
  });
  /** @param {Float64Array} byLeaf */
  const moveToEnds = (byLeaf) => {
    const byEnd = new Float64Array(inverted.parents.length);
    for (let leaf = 0; leaf < byLeaf.length; leaf++) byEnd[ends[leaf]] += byLeaf[leaf];
    return byEnd;
  };
  return {
    tree: inverted,
    weights: moveToEnds(weights),
    weightsBefore: weightsBefore && moveToEnds(weightsBefore),
  };
}

/**
 * The names down to the zoomed frame. Anyone can edit the URL, so the setting may hold anything.
 * @returns {string[]}
 */
function zoomPath() {
  try {
    return [JSON.parse(setting("zoom") || "[]")].flat();
  } catch {
    return [];
  }
}

/**
 * Each node's children that have a size.
 * @param {Tree} tree
 * @param {Float64Array} sizes
 */
function childrenByNode({ parents }, sizes) {
  /** @type {Map<number, number[]>} */
  const children = new Map();
  for (let node = ROOT + 1; node < parents.length; node++) {
    if (!sizes[node]) continue;
    const siblings = children.get(parents[node]);
    if (siblings) siblings.push(node);
    else children.set(parents[node], [node]);
  }
  return children;
}

/**
 * Places the frames. The zoomed one and its callers are as wide as the graph, and below it each
 * frame's callees share its width, the largest first.
 * @param {Tree} tree
 * @param {Float64Array} sizes By node.
 * @param {number} width
 */
function layOutFrames(tree, sizes, width) {
  if (!sizes[ROOT]) return [];
  const children = childrenByNode(tree, sizes);
  /** @type {Box[]} */
  const boxes = [{ node: ROOT, depth: 0, left: 0, width }];
  for (const name of zoomPath()) {
    const callees = children.get(boxes[boxes.length - 1].node) ?? [];
    const node = callees.find((callee) => nodeName(tree, callee) === name);
    if (node === undefined) break;
    boxes.push({ node, depth: boxes.length, left: 0, width });
  }

  // The list is its own queue, so the walk is breadth first.
  for (let index = boxes.length - 1; index < boxes.length; index++) {
    const caller = boxes[index];
    /** @param {number} node */
    const widthOf = (node) => (caller.width * sizes[node]) / sizes[caller.node];
    const callees = children.get(caller.node) ?? [];
    const visible = callees.filter((node) => widthOf(node) >= NARROWEST_FRAME);
    let left = caller.left;
    for (const node of visible.sort((a, b) => sizes[b] - sizes[a])) {
      boxes.push({ node, depth: caller.depth + 1, left, width: widthOf(node) });
      left += widthOf(node);
    }
  }
  return boxes;
}

function drawFlame() {
  const stacks = setting("invert") ? invertStacks(selectedStacks()) : selectedStacks();
  const { tree } = stacks;
  const totals = inclusiveWeights(tree, stacks.weights);
  const totalsBefore = stacks.weightsBefore && inclusiveWeights(tree, stacks.weightsBefore);
  // In a comparison, a frame is as wide as both sides together, so that what is gone shows too.
  const sizes = totalsBefore ? totals.map((total, node) => total + totalsBefore[node]) : totals;
  const boxes = layOutFrames(tree, sizes, part("#flame .scroll").clientWidth);
  const cursor = Math.min(flame?.cursor ?? 0, boxes.length - 1);
  flame = { tree, totals, totalsBefore, boxes, cursor };
  paintFlame();
  part("#flame-hint").textContent = flameHint(stacks);
}

/**
 * The text beside the title: why the graph is empty, how much a search matches, or how to use it.
 * @param {Stacks} stacks
 */
function flameHint({ tree, weights, weightsBefore }) {
  if (!flame.boxes.length) {
    return data.events.length ? "No samples in this selection." : "This source has no stacks.";
  }
  const search = searchText();
  if (search) {
    const isMatch = stacksWith(tree, (name) => name.toLowerCase().includes(search));
    const matched = weights.reduce((sum, weight, node) => sum + weight * isMatch[node], 0);
    return `${percent(matched / flame.totals[ROOT])} matches.`;
  }
  if (weightsBefore) return "Orange costs more than before, and blue less. Click to zoom.";
  return "Click to zoom; right-click to select a function.";
}

/** Draws the frames where they were last laid out. */
function paintFlame() {
  const { tree, boxes, cursor } = flame;
  const rows = boxes.length ? boxes[boxes.length - 1].depth + 1 : 0;
  const { context } = resetCanvas(flameCanvas(), FRAME_HEIGHT * rows + 1);
  const search = searchText();
  for (const { node, depth, left, width } of boxes) {
    const name = writtenName(nodeName(tree, node));
    const top = depth * FRAME_HEIGHT;
    const isMatch = search && name.toLowerCase().includes(search);
    context.fillStyle = isMatch ? COLOURS.purple : frameColour(node);
    context.fillRect(left, top, width - 0.7, FRAME_HEIGHT - 1);
    if (width > NARROWEST_LABELLED_FRAME) {
      // Frames are light in both themes.
      context.fillStyle = "#16181d";
      drawLabel(context, name, left + 4, top + FRAME_HEIGHT / 2, width - 8);
    }
  }
  if (boxes[cursor] && flameCanvas().matches(":focus-visible")) {
    const { depth, left, width } = boxes[cursor];
    context.strokeStyle = themeColour("ink");
    context.lineWidth = 2;
    context.strokeRect(left + 1, depth * FRAME_HEIGHT + 1, width - 2, FRAME_HEIGHT - 2);
  }
}

/**
 * The kernel is blue and scripts are green. Each other library has a warm hue of its own, in a shade
 * for each function.
 * @param {number} node
 */
function frameColour(node) {
  const { tree, totals, totalsBefore } = flame;
  if (totalsBefore) return changeColour(totalsBefore[node], totals[node]);
  const name = nodeName(tree, node);
  if (node === ROOT || name === "[truncated]") return "#c9ced6";
  const library = tree.libraries[tree.owners[node]];
  const isScript = tree.languages[tree.owners[node]] !== "";
  const hue = library === "[kernel]" ? BLUE_HUE : (isScript ? GREEN_HUE : 18) + (nameHash(library) % 32);
  return `hsl(${hue} ${isScript ? 52 : 82}% ${68 + (nameHash(name) % 12)}%)`;
}

/**
 * Orange for a rise and blue for a fall, fading to grey as the change gets small.
 * @param {number} before
 * @param {number} after
 */
function changeColour(before, after) {
  const size = Math.abs(after - before) / Math.max(before, after);
  const saturation = Math.round(95 * Math.min(1, 3 * size));
  const lightness = Math.round(86 - 26 * size);
  return `hsl(${after > before ? ORANGE_HUE : BLUE_HUE} ${saturation}% ${lightness}%)`;
}

/**
 * A small number that depends on a name's end alone, so that a long name costs no more.
 * @param {string} name
 */
function nameHash(name) {
  return [...name.slice(-40)].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 7);
}

/**
 * A frame's tooltip.
 * @param {Box} box
 */
function describeFrame({ node }) {
  const { tree, totals, totalsBefore } = flame;
  const { unit } = data.events[chosenEvent()];
  /** @param {Float64Array} side */
  const cost = (side) => `${amount(side[node], unit)} (${percent(side[node] / side[ROOT])})`;
  const costs = totalsBefore ? `${cost(totalsBefore)} before, ${cost(totals)} after` : cost(totals);
  const owner = tree.owners[node];
  const origin = [tree.languages[owner], tree.libraries[owner]].filter(Boolean).join(", ");
  return [writtenName(nodeName(tree, node)), origin, costs].filter(Boolean).join("\n");
}

/**
 * @param {number} x
 * @param {number} depth
 */
function frameAt(x, depth) {
  const row = flame.boxes.filter((box) => box.depth === depth);
  return row.find(({ left, width }) => x >= left && x < left + width);
}

/** @param {MouseEvent} event */
function pointedFrame(event) {
  return frameAt(event.offsetX, Math.floor(event.offsetY / FRAME_HEIGHT));
}

/**
 * The zoom is kept as names, since a node's number changes with the tree.
 * @param {Box} box
 */
function zoomToFrame(box) {
  const path = [];
  for (let node = box.node; node !== ROOT; node = flame.tree.parents[node]) {
    path.unshift(nodeName(flame.tree, node));
  }
  change({ zoom: path.length ? JSON.stringify(path) : "" });
}

/** @param {Box} box */
function selectFrame({ node }) {
  if (node !== ROOT) selectFunction(nodeName(flame.tree, node));
}

/**
 * The frame that an arrow key leads to from `box`, which is at the cursor.
 * @param {Box} box
 * @param {string} key
 */
function frameBeside(box, key) {
  // Just inside the left edge, so that rounding can't lead to a neighbour's caller.
  const x = box.left + 0.1;
  if (key === "ArrowUp") return frameAt(x, box.depth - 1);
  if (key === "ArrowDown") return frameAt(x, box.depth + 1);
  const next = flame.boxes[flame.cursor + (key === "ArrowLeft" ? -1 : 1)];
  return next?.depth === box.depth ? next : undefined;
}

/** @param {KeyboardEvent} event */
function onFlameKey(event) {
  const keys = ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "Enter", " "];
  const box = flame.boxes[Math.max(0, flame.cursor)];
  if (!box || !keys.includes(event.key)) return;
  event.preventDefault();
  if (event.key === " ") {
    selectFrame(box);
  } else if (event.key === "Enter") {
    // Once it is zoomed to, a frame has one box before it at each depth.
    flame.cursor = box.depth;
    zoomToFrame(box);
  } else {
    const next = frameBeside(box, event.key) ?? box;
    flame.cursor = flame.boxes.indexOf(next);
    paintFlame();
    const corner = flameCanvas().getBoundingClientRect();
    showTip(describeFrame(next), corner.left + next.left, corner.top + next.depth * FRAME_HEIGHT);
  }
}

function setUpFlame() {
  const canvas = flameCanvas();
  canvas.onmousemove = (event) => {
    const box = pointedFrame(event);
    showTip(box ? describeFrame(box) : "", event.clientX, event.clientY);
  };
  canvas.onmouseleave = hideTip;
  canvas.onblur = hideTip;
  canvas.onclick = (event) => {
    const box = pointedFrame(event);
    if (box) zoomToFrame(box);
  };
  canvas.oncontextmenu = (event) => {
    event.preventDefault();
    const box = pointedFrame(event);
    if (box) selectFrame(box);
  };
  canvas.onkeydown = onFlameKey;
}
