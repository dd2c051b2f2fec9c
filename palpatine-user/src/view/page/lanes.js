// The threads that have the most of the chosen event: their lanes in the timeline, and their table.

/**
 * @typedef {object} Lane
 * @property {string} name
 * @property {string} key Empty for the lane that the other threads share.
 * @property {string} place Where it has the most.
 * @property {Float64Array} weights By bin of the cube.
 * @property {number} total
 */

const MOST_LANES = 12;

/**
 * The lanes to show, the heaviest first. The selected time and lane don't narrow them, since this is
 * where those are chosen.
 * @returns {Lane[]}
 */
function shownLanes() {
  const { cube, bins, coarseness } = detail;
  /** @type {Lane[]} */
  const all = detail.lanes.map((name, lane) => ({
    name,
    key: detail.laneKeys[lane],
    place: detail.lanePlaces[lane][chosenEvent()] ?? "",
    weights: new Float64Array(Math.ceil(bins / coarseness)),
    total: 0,
  }));
  const isFocused = focusedStacks();
  forEachEntry({ ...selection(chosenEvent()), time: null, lane: null }, (entry) => {
    if (isFocused && !isFocused[cube.node[entry]]) return;
    all[cube.lane[entry]].weights[cube.bin[entry]] += cube.weight[entry];
    all[cube.lane[entry]].total += cube.weight[entry];
  });

  const selected = all[selectedLane() ?? -1];
  const named = all.filter((lane) => lane.key && lane.total).sort((a, b) => b.total - a.total).slice(0, MOST_LANES);
  if (selected && !named.includes(selected)) named.push(selected);
  const others = all.filter((lane) => lane.total && !named.includes(lane));
  if (!others.length) return named;
  const weights = others[0].weights.map((_, bin) => others.reduce((sum, lane) => sum + lane.weights[bin], 0));
  const total = others.reduce((sum, lane) => sum + lane.total, 0);
  return [...named, { name: "other threads", key: "", place: "", weights, total }];
}

/** @param {Lane} lane */
function isSelectedLane({ key }) {
  return key !== "" && key === detail.laneKeys[selectedLane() ?? -1];
}

/** @param {Lane | undefined} lane */
function toggleLane(lane) {
  change({ lane: lane && !isSelectedLane(lane) ? lane.key : "" });
}

/**
 * A track for each lane, which is the darker the more it has. The threads share one scale.
 * @param {Lane[]} lanes
 * @returns {Track[]}
 */
function laneTracks(lanes) {
  const busiest = lanes.reduce((most, { key, weights }) => (key ? Math.max(most, ...weights) : most), 0);
  return lanes.map((lane) => ({
    name: lane.name,
    height: 18,
    isSelected: isSelectedLane(lane),
    draw({ context, width }, top) {
      context.fillStyle = themeColour("accent");
      for (const [bin, weight] of lane.weights.entries()) {
        if (!weight) continue;
        // Edges on whole pixels leave no seams between neighbouring bins.
        const left = Math.round(timeToX(binStart(bin), width));
        const right = Math.round(timeToX(binStart(bin + 1), width));
        context.globalAlpha = Math.min(1, 0.15 + (0.85 * weight) / busiest);
        context.fillRect(left, top, right - left, 13);
      }
    },
    describe: () => (lane.place ? `${lane.name}\nmostly in ${lane.place}` : lane.name),
    select: () => lane.key && toggleLane(lane),
  }));
}

/** @param {Lane[]} lanes */
function drawThreads(lanes) {
  const holder = part("#threads");
  holder.hidden = lanes.length < 2;
  if (holder.hidden) return;
  const { name: event, unit } = data.events[chosenEvent()];
  const rows = lanes.map((lane) =>
    element(
      isSelectedLane(lane) ? "tr.chosen" : "tr",
      element("td", amount(lane.total, unit)),
      element("td.name", lane.key ? button(lane.name, () => toggleLane(lane), `lane ${lane.key}`) : lane.name),
      element("td.name", lane.place),
    ),
  );
  const header = [element("th", event), element("th.name", "thread"), element("th.name", `in ${wholeName()} mostly at`)];
  refill(holder, element("div.scroll", table(header, rows)));
}
