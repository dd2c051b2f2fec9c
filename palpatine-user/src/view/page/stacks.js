// The selected stacks, as the flame graph and the call tree show them.

/**
 * The selected stacks.
 * @typedef {object} Stacks
 * @property {Tree} tree
 * @property {Float64Array} weights Each node's self weight, after any change.
 * @property {Float64Array | null} weightsBefore Only in a comparison.
 */

/**
 * The selected samples whose stacks hold the selected function, if there is one. They start from the
 * leaves if the user wants that.
 * @param {number} [onlySide] `BEFORE` or `AFTER`, for one side of a comparison by itself.
 * @returns {Stacks}
 */
function selectedStacks(onlySide) {
  const isFocused = focusedStacks();
  /** @param {number} [side] */
  const weightsOf = (side) => {
    const weights = selfWeights(selection(chosenEvent(), side));
    return isFocused ? weights.map((weight, node) => (isFocused[node] ? weight : 0)) : weights;
  };
  const { tree } = detail;
  const stacks =
    data.diff && !onlySide
      ? { tree, weights: weightsOf(AFTER), weightsBefore: weightsOf(BEFORE) }
      : { tree, weights: weightsOf(onlySide), weightsBefore: null };
  return setting("invert") ? invertStacks(stacks) : stacks;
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
 * What tells a node from its siblings, in any tree: its name and its library.
 * @param {Tree} tree
 * @param {number} node
 */
function frameKey(tree, node) {
  const library = tree.libraries[tree.owners[node]];
  return library && !data.diff ? `${nodeName(tree, node)}@${library}` : nodeName(tree, node);
}

/**
 * The keys of the frames from the root down to a node.
 * @param {Tree} tree
 * @param {number} node
 */
function pathTo(tree, node) {
  const path = [];
  for (let inner = node; inner !== ROOT; inner = tree.parents[inner]) path.unshift(frameKey(tree, inner));
  return path;
}
