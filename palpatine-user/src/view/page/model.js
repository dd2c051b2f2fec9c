// The page's data, and the sums of the selected part of it.

/**
 * @typedef {{names: string[], libraries: string[], parents: number[], owners: number[]}} Tree
 *   Functions, and nodes with their parent and function. Node 0 is the root.
 * @typedef {Record<"bin" | "phase" | "lane" | "node" | "event" | "weight", number[]>} Cube
 *   Its bins are `coarseness` of the curves' bins wide.
 * @typedef {{span: [number, number] | null, bins: number, coarseness: number, lanes: string[], tree: Tree, cube: Cube,
 *   bands: {name: string, stays: [number, number, number][]}[], curves: {name: string, values: (number | null)[]}[]}} Detail
 * @typedef {{id: number, name: string, group: string, share: number, duration_s: number, visits: number,
 *   metrics: Record<string, number>, top_functions: {name: string, share: number}[]}} Phase
 * @typedef {{title: string, function: string | null, file: string | null, line: number | null, evidence: string,
 *   remedy: string, max_saving: number}} Finding
 * @typedef {{address: string, text: string, file: string | null, line: number | null, source?: string, self: Record<string, number>}} Instruction
 * @typedef {{functions: {self: Record<string, number>, loops: {first: string, last: string}[], instructions: Instruction[]}[]}} Annotation
 * @typedef {{name: string, before: number, after: number, improvement: number | null, significant: boolean}} Change
 * @typedef {object} Data
 * @property {{target: string, start_unix_s?: number | null, duration_s?: number, samples?: number, lost?: number, complete_stacks?: number | null,
 *   notes: string[], metrics: Record<string, number>, counters: Record<string, number>}} summary
 * @property {Finding[]} findings
 * @property {Phase[]} phases
 * @property {{phases: number[], period_s: number, repeats: number}[]} cycles
 * @property {{name: string, isTime: boolean}[]} events
 * @property {{gflops?: number | null, bandwidth?: number | null}} ceilings
 * @property {Record<string, Annotation>} annotated
 * @property {boolean} isServed
 * @property {{view: number, query: [string, string][], labels: Record<string, string[]>, isLive: boolean, error: string | null}} [picker]
 * @property {{total: Change, rows: Change[]}} [diff] Then phase 1 is before, and phase 2 after.
 * @property {Detail} detail
 */

/** @type {Data} */
const data = JSON.parse(part("#data").textContent ?? "");
/** What is drawn: `data.detail`, or a server's finer one. */
let detail = data.detail;

/** @param {Key} key @returns {number} The index of the event that it names; -1 if none. */
function eventIndex(key) {
  return data.events.findIndex((event) => event.name === setting(key));
}

function chosenEvent() {
  return Math.max(0, eventIndex("event"));
}

/** @param {number} bin A bin of the cube. @returns {number} Its start in seconds. */
function binStart(bin) {
  const [from, to] = detail.span ?? [0, 0];
  return from + (to - from) * Math.min(1, (bin * detail.coarseness) / detail.bins);
}

/**
 * Calls `visit` with the index of each selected entry of the cube.
 * @param {number} event @param {{phase?: number, anyTime?: boolean, anyLane?: boolean}} options @param {(at: number) => void} visit
 */
function eachSelected(event, { phase = Number(setting("phase")), anyTime, anyLane }, visit) {
  const { cube } = detail;
  const lane = anyLane ? -1 : detail.lanes.indexOf(setting("lane"));
  const [from, to] = (!anyTime && detail.span && timeSetting("time")) || [-Infinity, Infinity];
  const isInside = Array.from({ length: detail.bins }, (_, bin) => (binStart(bin) + binStart(bin + 1)) / 2).map((time) => time >= from && time <= to);
  for (let at = 0; at < cube.weight.length; at++) {
    if (cube.event[at] === event && isInside[cube.bin[at]] && (!phase || cube.phase[at] === phase) && (lane < 0 || cube.lane[at] === lane)) visit(at);
  }
}

/** @param {number} event @param {number} [phase] @returns {Float64Array} Each node's own weight in the selection. */
function ownWeights(event, phase) {
  const own = new Float64Array(detail.tree.parents.length);
  eachSelected(event, { phase }, (at) => (own[detail.cube.node[at]] += detail.cube.weight[at]));
  return own;
}

/** @param {number[]} parents @param {Float64Array} own @returns {Float64Array} The same with each node's descendants. */
function inclusive(parents, own) {
  const total = own.slice();
  for (let node = parents.length - 1; node > 0; node--) total[parents[node]] += total[node];
  return total;
}

/** @param {Tree} tree @param {(name: string) => boolean} test @returns {Uint8Array} Whether each node is such a function or below one. */
function below({ names, parents, owners }, test) {
  const [named, marks] = [names.map(test), new Uint8Array(parents.length)];
  for (let node = 1; node < parents.length; node++) marks[node] = marks[parents[node]] || Number(named[owners[node]]);
  return marks;
}

/** @returns {Uint8Array | null} The nodes that the selected function narrows the stacks to. */
function focused() {
  const name = setting("function");
  return name ? below(detail.tree, (other) => other === name) : null;
}

/** @type {WeakMap<Tree, Uint8Array>} */
const outermostNodes = new WeakMap();

/** @param {Tree} tree @returns {Uint8Array} Whether no ancestor of a node is the same function, so that recursion counts once. */
function outermost(tree) {
  const { parents, owners } = tree;
  const marks = outermostNodes.get(tree) ?? Uint8Array.from(parents, (parent, node) => {
    let above = parent;
    while (above && owners[above] !== owners[node]) above = parents[above];
    return Number(!above);
  });
  outermostNodes.set(tree, marks);
  return marks;
}

/** @typedef {{own: Float64Array, total: Float64Array, whole: number}} Costs By function. */

/** @param {number} event @param {number} [phase] @returns {Costs} */
function costs(event, phase) {
  const { tree } = detail;
  const nodes = ownWeights(event, phase);
  const [subtrees, isOutermost] = [inclusive(tree.parents, nodes), outermost(tree)];
  const [own, total] = [new Float64Array(tree.names.length), new Float64Array(tree.names.length)];
  for (let node = 1; node < nodes.length; node++) {
    own[tree.owners[node]] += nodes[node];
    if (isOutermost[node]) total[tree.owners[node]] += subtrees[node];
  }
  return { own, total, whole: subtrees[0] };
}
