// Sums over the selected part of the cube. Each redraw does them anew over the whole cube, so they
// are plain loops over typed arrays.

/**
 * Which of the cube's entries count.
 * @typedef {object} Filter
 * @property {number} event An index of `data.events`.
 * @property {number} phase A phase's id, or 0 for all. Nothing is in phase -1.
 * @property {number | null} lane An index of `detail.lanes`, or null for all.
 * @property {Span | null} time Null for all.
 */

/**
 * The weights of one event.
 * @typedef {object} Costs
 * @property {Float64Array} self By function, where it is the innermost call.
 * @property {Float64Array} total By function, anywhere in the stack.
 * @property {number} whole Of all selected samples.
 */

/**
 * The index of the event that a setting names, or -1.
 * @param {"event" | "other"} key
 */
function eventIndex(key) {
  return data.events.findIndex((event) => event.name === setting(key));
}

/** The index of the event whose cost is shown. */
function chosenEvent() {
  return Math.max(0, eventIndex("event"));
}

/**
 * The filter for what the user has selected.
 * @param {number} event
 * @param {number} [side] `BEFORE` or `AFTER`, in place of the selected phase.
 * @returns {Filter}
 */
function selection(event, side) {
  return {
    event,
    phase: side ?? selectedPhase(),
    lane: selectedLane(),
    time: selectedTime(),
  };
}

/**
 * Calls `visit` with the index of each of the cube's entries that pass a filter.
 * @param {Filter} filter
 * @param {(entry: number) => void} visit
 */
function forEachEntry({ event, phase, lane, time }, visit) {
  const { cube } = detail;
  // A bin counts whole if its middle is in the time, or if it holds all of that.
  const isInTime = Array.from({ length: detail.bins }, (_, bin) => {
    const middle = (binStart(bin) + binStart(bin + 1)) / 2;
    const holdsTime = time && binStart(bin) <= time.from && time.to <= binStart(bin + 1);
    return !time || holdsTime || (middle >= time.from && middle <= time.to);
  });
  for (let entry = 0; entry < cube.weight.length; entry++) {
    if (cube.event[entry] !== event || !isInTime[cube.bin[entry]]) continue;
    if (phase && cube.phase[entry] !== phase) continue;
    if (lane !== null && cube.lane[entry] !== lane) continue;
    visit(entry);
  }
}

/**
 * For each node, the weight of the samples whose stack ends there.
 * @param {Filter} filter
 */
function selfWeights(filter) {
  const { cube, tree } = detail;
  const weights = new Float64Array(tree.parents.length);
  forEachEntry(filter, (entry) => {
    weights[cube.node[entry]] += cube.weight[entry];
  });
  return weights;
}

/**
 * For each node, its weight together with that of all nodes below it.
 * @param {Tree} tree
 * @param {Float64Array} weights Each node's self weight.
 */
function inclusiveWeights({ parents }, weights) {
  const totals = weights.slice();
  // Children come after their parent, so each is complete before it is passed up.
  for (let node = parents.length - 1; node > ROOT; node--) totals[parents[node]] += totals[node];
  return totals;
}

/**
 * For each node, 1 if its stack holds a function whose name passes `test`.
 * @param {Tree} tree
 * @param {(name: string) => boolean} test
 */
function stacksWith(tree, test) {
  const { names, parents, owners } = tree;
  const passes = names.map((name, owner) => test(name) && !isProgram(tree, owner));
  const marks = new Uint8Array(parents.length);
  for (let node = ROOT + 1; node < parents.length; node++) {
    marks[node] = marks[parents[node]] || Number(passes[owners[node]]);
  }
  return marks;
}

/** For each node, 1 if its stack holds the selected function. It is null if none is selected. */
function focusedStacks() {
  const selected = setting("function");
  return selected ? stacksWith(detail.tree, (name) => name === selected) : null;
}

/** @type {WeakMap<Tree, Uint8Array>} */
const outermostByTree = new WeakMap();

/**
 * For each node, 1 unless one of its callers is the same function. Adding up only these counts a
 * recursion once. It takes a walk from each node to the root, so it is kept for each tree.
 * @param {Tree} tree
 */
function outermostCalls(tree) {
  let marks = outermostByTree.get(tree);
  if (!marks) {
    const { parents, owners } = tree;
    marks = Uint8Array.from(parents, (parent, node) => {
      let caller = parent;
      while (caller !== ROOT && owners[caller] !== owners[node]) caller = parents[caller];
      return Number(caller === ROOT);
    });
    outermostByTree.set(tree, marks);
  }
  return marks;
}

/**
 * Each function's cost in the entries that pass a filter.
 * @param {Filter} filter
 * @returns {Costs}
 */
function functionCosts(filter) {
  const { tree } = detail;
  const weights = selfWeights(filter);
  const subtrees = inclusiveWeights(tree, weights);
  const isOutermost = outermostCalls(tree);
  const self = new Float64Array(tree.names.length);
  const total = new Float64Array(tree.names.length);
  for (let node = ROOT + 1; node < weights.length; node++) {
    if (isProgram(tree, tree.owners[node])) continue;
    self[tree.owners[node]] += weights[node];
    if (isOutermost[node]) total[tree.owners[node]] += subtrees[node];
  }
  return { self, total, whole: subtrees[ROOT] };
}
