// The flame graph, with its root at the top.

const ROW = 19;
/** @typedef {{node: number, depth: number, left: number, width: number}} Box */
/** @type {{tree: Tree, total: Float64Array, before: Float64Array | null, boxes: Box[], cursor: number}} */
let flame;

function flameCanvas() {
  return find("#flame canvas", HTMLCanvasElement);
}

/** @param {Float64Array[]} sides Own weights. @returns {[Tree, Float64Array[]]} The same stacks, from their leaves out. */
function inverted(sides) {
  const { names, libraries, parents, owners } = detail.tree;
  /** @type {Tree} */
  const tree = { names, libraries, parents: [0], owners: [0] };
  /** @type {Map<number, number>} */
  const index = new Map();
  const ends = parents.map((_, leaf) => {
    let at = 0;
    for (let node = sides.some((own) => own[leaf]) ? leaf : 0; node; node = parents[node]) {
      const key = at * names.length + owners[node];
      if (!index.has(key)) index.set(key, (tree.owners.push(owners[node]), tree.parents.push(at) - 1));
      at = index.get(key) ?? 0;
    }
    return at;
  });
  return [tree, sides.map((own) => own.reduce((moved, weight, leaf) => ((moved[ends[leaf]] += weight), moved), new Float64Array(tree.parents.length)))];
}

/** Hues tell the kernel from user code, and shades tell libraries apart. @param {number} node */
function frameColour(node) {
  const { tree, total, before } = flame;
  if (before) {
    const rise = (total[node] - before[node]) / Math.max(total[node], before[node]);
    return `hsl(${rise > 0 ? 26 : 202} ${Math.round(95 * Math.min(1, 3 * Math.abs(rise)))}% ${Math.round(86 - 26 * Math.abs(rise))}%)`;
  }
  const hash = (/** @type {string} */ text) => [...text.slice(-40)].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 997, 7);
  const [name, library] = [tree.names[tree.owners[node]], tree.libraries[tree.owners[node]]];
  if (!node || name === "[truncated]") return "#c9ced6";
  return `hsl(${library === "[kernel]" ? 202 : 18 + (hash(library) % 32)} 82% ${68 + (hash(name) % 12)}%)`;
}

/** @param {number} node @returns {string[]} The names from below the root down to it. */
function pathOf(node) {
  const path = [];
  for (let at = node; at; at = flame.tree.parents[at]) path.unshift(flame.tree.names[flame.tree.owners[at]]);
  return path;
}

/** @returns {string[]} */
function zoomPath() {
  try {
    return [JSON.parse(setting("zoom") || "[]")].flat();
  } catch {
    return [];
  }
}

function drawFlame() {
  const inFocus = focused();
  const narrowed = (data.diff ? [2, 1] : [undefined]).map((side) => ownWeights(chosenEvent(), side).map((weight, node) => (!inFocus || inFocus[node] ? weight : 0)));
  const [tree, sides] = setting("invert") ? inverted(narrowed) : [detail.tree, narrowed];
  const [total, before = null] = sides.map((own) => inclusive(tree.parents, own));
  // In a difference, a frame is as wide as both sides together, so what is gone shows too.
  const size = before ? total.map((weight, node) => weight + before[node]) : total;
  /** @type {Map<number, number[]>} */
  const children = new Map();
  tree.parents.forEach((parent, node) => node && size[node] && (children.get(parent)?.push(node) ?? children.set(parent, [node])));

  const width = part("#flame .scroll").clientWidth;
  /** @type {Box[]} */
  const boxes = size[0] ? [{ node: 0, depth: 0, left: 0, width }] : [];
  for (const name of boxes.length ? zoomPath() : []) {
    const node = children.get(boxes[boxes.length - 1].node)?.find((child) => tree.names[tree.owners[child]] === name);
    if (node === undefined) break;
    boxes.push({ node, depth: boxes.length, left: 0, width });
  }
  for (let at = Math.max(0, boxes.length - 1); at < boxes.length; at++) {
    const { node, depth, width: room } = boxes[at];
    let { left } = boxes[at];
    for (const child of (children.get(node) ?? []).filter((own) => (room * size[own]) / size[node] >= 1.5).sort((a, b) => size[b] - size[a])) {
      boxes.push({ node: child, depth: depth + 1, left, width: (room * size[child]) / size[node] });
      left += boxes[boxes.length - 1].width;
    }
  }
  flame = { tree, total, before, boxes, cursor: Math.min(flame?.cursor ?? 0, boxes.length - 1) };
  paintFlame();

  const search = setting("search").toLowerCase();
  const matched = search ? below(tree, (name) => name.toLowerCase().includes(search)) : null;
  const share = matched && sides[0].reduce((sum, weight, node) => sum + weight * matched[node], 0) / total[0];
  const idle = data.events.length ? "No samples in this selection." : "This source has no stacks.";
  const help = before ? "Orange costs more than before, and blue less. Click to zoom." : "Click to zoom; right-click to select a function.";
  part("#flame-hint").textContent = !boxes.length ? idle : share === null ? help : `${percent(share)} matches.`;
}

function paintFlame() {
  const { tree, boxes, cursor } = flame;
  const { pen } = surface(flameCanvas(), ROW * ((boxes[boxes.length - 1]?.depth ?? -1) + 1) + 1);
  const search = setting("search").toLowerCase();
  for (const { node, depth, left, width } of boxes) {
    const name = tree.names[tree.owners[node]];
    pen.fillStyle = search && name.toLowerCase().includes(search) ? "#cc79a7" : frameColour(node);
    pen.fillRect(left, depth * ROW, width - 0.7, ROW - 1);
    pen.fillStyle = "#16181d";
    if (width > 24) label(pen, name, left + 4, depth * ROW + ROW / 2, width - 8);
  }
  if (boxes[cursor] && flameCanvas().matches(":focus-visible")) {
    [pen.strokeStyle, pen.lineWidth] = [ink("ink"), 2];
    pen.strokeRect(boxes[cursor].left + 1, boxes[cursor].depth * ROW + 1, boxes[cursor].width - 2, ROW - 2);
  }
}

/** @param {Box | undefined} box */
function describeFrame(box) {
  if (!box) return "";
  const { tree, total, before } = flame;
  const cost = (/** @type {Float64Array} */ weights) => `${amount(weights[box.node], data.events[chosenEvent()].isTime)} (${percent(weights[box.node] / weights[0])})`;
  const owner = tree.owners[box.node];
  return [tree.names[owner], tree.libraries[owner], before ? `${cost(before)} before, ${cost(total)} after` : cost(total)].filter(Boolean).join("\n");
}

function watchFlame() {
  const canvas = flameCanvas();
  const boxAt = (/** @type {number} */ x, /** @type {number} */ depth) => flame.boxes.find((box) => box.depth === depth && x >= box.left && x < box.left + box.width);
  const pointed = (/** @type {MouseEvent} */ event) => boxAt(event.offsetX, Math.floor(event.offsetY / ROW));
  const zoom = (/** @type {Box | undefined} */ box) => box && change({ zoom: box.node ? JSON.stringify(pathOf(box.node)) : "" });
  const select = (/** @type {Box | undefined} */ box) => box?.node && selectFunction(flame.tree.names[flame.tree.owners[box.node]]);
  canvas.onmousemove = (event) => tip(describeFrame(pointed(event)), event.clientX, event.clientY);
  canvas.onmouseleave = canvas.onblur = () => tip("");
  canvas.onclick = (event) => zoom(pointed(event));
  canvas.oncontextmenu = (event) => (event.preventDefault(), select(pointed(event)));
  canvas.onkeydown = (event) => {
    const { boxes } = flame;
    const box = boxes[Math.max(0, flame.cursor)];
    if (!box || !["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "Enter", " "].includes(event.key)) return;
    event.preventDefault();
    if (event.key === " ") return void select(box);
    if (event.key === "Enter") return void ((flame.cursor = box.depth), zoom(box));
    const beside = (/** @type {number} */ step) => [boxes[flame.cursor + step]].find((other) => other?.depth === box.depth);
    const next = { ArrowUp: boxAt(box.left + 0.1, box.depth - 1), ArrowDown: boxAt(box.left + 0.1, box.depth + 1), ArrowLeft: beside(-1), ArrowRight: beside(1) }[event.key] ?? box;
    flame.cursor = boxes.indexOf(next);
    paintFlame();
    const corner = canvas.getBoundingClientRect();
    tip(describeFrame(next), corner.left + next.left, corner.top + next.depth * ROW);
  };
}
