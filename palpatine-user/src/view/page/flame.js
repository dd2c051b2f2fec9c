// Flame graphs, with their roots at the top. A comparison has three, which zoom together.

/** @typedef {{node: number, depth: number, left: number, width: number}} Box */

const FRAME_HEIGHT = 19;
/** A narrower frame is left out with all that it calls, which bounds the work of drawing. */
const NARROWEST_FRAME = 1.5;
const NARROWEST_LABELLED_FRAME = 24;
const BLUE_HUE = 202;
const GREEN_HUE = 95;
const ORANGE_HUE = 26;

/** @type {FlameGraph[]} The main one first. */
let flameGraphs = [];

/**
 * The keys down to the zoomed frame. Anyone can edit the URL, so the setting may hold anything.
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
  for (const key of zoomPath()) {
    const callees = children.get(boxes[boxes.length - 1].node) ?? [];
    // The links of earlier releases have only the name.
    const node =
      callees.find((callee) => frameKey(tree, callee) === key) ?? callees.find((callee) => nodeName(tree, callee) === key);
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

class FlameGraph {
  /**
   * @param {string} section Its selector.
   * @param {number} [side] `BEFORE` or `AFTER`, if it shows one side of a comparison.
   */
  constructor(section, side) {
    this.holder = part(`${section} .scroll`);
    this.canvas = find(`${section} canvas`, HTMLCanvasElement);
    this.side = side;
    /** @type {Stacks} */
    this.stacks = { tree: detail.tree, weights: new Float64Array(), weightsBefore: null };
    /** @type {Float64Array} Each node's inclusive weight, after any change. */
    this.totals = new Float64Array();
    /** @type {Float64Array | null} Only if it shows a change. */
    this.totalsBefore = null;
    /** @type {Box[]} By depth, and then from left to right. */
    this.boxes = [];
    /** The index of the box that the keyboard is on. */
    this.cursor = 0;
    this.listen();
  }

  draw() {
    this.stacks = selectedStacks(this.side);
    const { tree, weights, weightsBefore } = this.stacks;
    const totalsBefore = weightsBefore && inclusiveWeights(tree, weightsBefore);
    this.totals = inclusiveWeights(tree, weights);
    this.totalsBefore = totalsBefore;
    // A frame that shows a change is as wide as both sides together, so that what is gone shows too.
    const sizes = totalsBefore ? this.totals.map((total, node) => total + totalsBefore[node]) : this.totals;
    this.boxes = layOutFrames(tree, sizes, this.holder.clientWidth);
    this.cursor = Math.max(0, Math.min(this.cursor, this.boxes.length - 1));
    this.paint();
  }

  /** Why the graph is empty, how much a search matches, or how to use it. */
  hint() {
    if (!this.boxes.length) return data.events.length ? "No samples in this selection." : "This source has no stacks.";
    const search = searchText();
    if (search) {
      const isMatch = stacksWith(this.stacks.tree, (name) => writtenName(name).toLowerCase().includes(search));
      const matched = this.stacks.weights.reduce((sum, weight, node) => sum + weight * isMatch[node], 0);
      return `${percent(matched / this.totals[ROOT])} matches.`;
    }
    if (this.totalsBefore) return "Orange costs more than before, and blue less. Click to zoom.";
    return "Click to zoom; right-click to select a function.";
  }

  /** Draws the frames where they were last laid out. */
  paint() {
    const { boxes, cursor, canvas } = this;
    const rows = boxes.length ? boxes[boxes.length - 1].depth + 1 : 0;
    const { context } = resetCanvas(canvas, FRAME_HEIGHT * rows + 1);
    const search = searchText();
    for (const { node, depth, left, width } of boxes) {
      const name = writtenName(nodeName(this.stacks.tree, node));
      const top = depth * FRAME_HEIGHT;
      const isMatch = search && name.toLowerCase().includes(search);
      context.fillStyle = isMatch ? COLOURS.purple : this.colour(node);
      context.fillRect(left, top, width - 0.7, FRAME_HEIGHT - 1);
      if (width > NARROWEST_LABELLED_FRAME) {
        // Frames are light in both themes.
        context.fillStyle = "#16181d";
        drawLabel(context, withoutScopes(context, name, width - 8), left + 4, top + FRAME_HEIGHT / 2, width - 8);
      }
    }
    if (boxes[cursor] && canvas.matches(":focus-visible")) {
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
  colour(node) {
    if (this.totalsBefore) return changeColour(this.totalsBefore[node], this.totals[node]);
    const { tree } = this.stacks;
    const owner = tree.owners[node];
    const name = tree.names[owner];
    if (node === ROOT || isProgram(tree, owner) || (name.startsWith("[") && !tree.libraries[owner])) return "#c9ced6";
    const library = tree.libraries[owner];
    const isScript = tree.languages[owner] !== "";
    const hue = library === "[kernel]" ? BLUE_HUE : (isScript ? GREEN_HUE : 18) + (nameHash(library) % 32);
    return `hsl(${hue} ${isScript ? 52 : 82}% ${68 + (nameHash(name) % 12)}%)`;
  }

  /**
   * A frame's tooltip.
   * @param {Box} box
   */
  describe({ node }) {
    const { totals, totalsBefore } = this;
    const { tree } = this.stacks;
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
  frameAt(x, depth) {
    return this.boxes.find((box) => box.depth === depth && x >= box.left && x < box.left + box.width);
  }

  /** @param {Box} box */
  zoomTo({ node }) {
    change({ zoom: node === ROOT ? "" : JSON.stringify(pathTo(this.stacks.tree, node)) });
  }

  /** @param {Box} box */
  select({ node }) {
    const { tree } = this.stacks;
    if (node !== ROOT && !isProgram(tree, tree.owners[node])) selectFunction(nodeName(tree, node));
  }

  /**
   * The frame that an arrow key leads to from `box`, which is at the cursor.
   * @param {Box} box
   * @param {string} key
   */
  frameBeside(box, key) {
    // Just inside the left edge, so that rounding can't lead to a neighbour's caller.
    const x = box.left + 0.1;
    if (key === "ArrowUp") return this.frameAt(x, box.depth - 1);
    if (key === "ArrowDown") return this.frameAt(x, box.depth + 1);
    const next = this.boxes[this.cursor + (key === "ArrowLeft" ? -1 : 1)];
    return next?.depth === box.depth ? next : undefined;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const keys = ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "Enter", " "];
    const box = this.boxes[this.cursor];
    if (!box || !keys.includes(event.key)) return;
    event.preventDefault();
    if (event.key === " ") {
      this.select(box);
    } else if (event.key === "Enter") {
      // Once it is zoomed to, a frame has one box before it at each depth.
      this.cursor = box.depth;
      this.zoomTo(box);
    } else {
      const next = this.frameBeside(box, event.key) ?? box;
      this.cursor = this.boxes.indexOf(next);
      this.paint();
      const corner = this.canvas.getBoundingClientRect();
      showTip(this.describe(next), corner.left + next.left, corner.top + next.depth * FRAME_HEIGHT);
    }
  }

  listen() {
    const { canvas } = this;
    /** @param {MouseEvent} event */
    const pointed = (event) => this.frameAt(event.offsetX, Math.floor(event.offsetY / FRAME_HEIGHT));
    canvas.onmousemove = (event) => {
      const box = pointed(event);
      showTip(box ? this.describe(box) : "", event.clientX, event.clientY);
    };
    canvas.onmouseleave = hideTip;
    canvas.onblur = hideTip;
    canvas.onclick = (event) => {
      const box = pointed(event);
      if (box) this.zoomTo(box);
    };
    canvas.oncontextmenu = (event) => {
      event.preventDefault();
      const box = pointed(event);
      if (box) this.select(box);
    };
    canvas.onkeydown = (event) => this.onKey(event);
  }
}

function setUpFlames() {
  flameGraphs = [new FlameGraph("#flame")];
  if (data.diff) flameGraphs.push(new FlameGraph("#before", BEFORE), new FlameGraph("#after", AFTER));
}

function drawFlames() {
  for (const graph of flameGraphs) graph.draw();
  part("#flame-hint").textContent = flameGraphs[0].hint();
}
