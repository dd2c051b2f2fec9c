// One point for each function: its cost against another event. A function off the diagonal has more
// or less of that event than its cost suggests. In a comparison, each function is an arrow.

/** @typedef {{x: Float64Array, y: Float64Array}} Coordinates Each function's values on the axes. */
/** @typedef {Point & {name: string, describe: () => string}} Mark A function as it was drawn. */

/**
 * What the plot shows.
 * @typedef {object} Plot
 * @property {Coordinates} values In a comparison, those after the change.
 * @property {Coordinates | null} valuesBefore Only in a comparison.
 * @property {number[]} rows The functions to draw, the costliest first.
 * @property {Record<"x" | "y", Axis>} axes
 */

const SCATTER_HEIGHT = 375;
/** How many of the costliest functions get their names beside them. */
const MOST_NAMED_MARKS = 4;
/** How near the pointer has to be to a mark. */
const POINTER_REACH = 12;

/** @type {Mark[]} The costliest first. */
let marks = [];
/** The index of the mark that the keyboard is on, or -1 before the first key. */
let markCursor = -1;

function scatterCanvas() {
  return find("#scatter canvas", HTMLCanvasElement);
}

/** The index of the vertical axis's event, or -1 for the chosen event's inclusive cost. */
function otherEvent() {
  if (setting("other")) return eventIndex("other");
  return data.events.findIndex((_, event) => event !== chosenEvent());
}

/**
 * @param {number} [side] `BEFORE` or `AFTER`, in a comparison.
 * @returns {Coordinates}
 */
function scatterValues(side) {
  const { self, total } = functionCosts(selection(chosenEvent(), side));
  const other = otherEvent();
  return { x: self, y: other < 0 ? total : functionCosts(selection(other, side)).self };
}

/** @returns {Plot} */
function scatterPlot() {
  const { names } = detail.tree;
  const values = scatterValues(data.diff ? AFTER : undefined);
  const valuesBefore = data.diff ? scatterValues(BEFORE) : null;
  const changed = changedFunctions();
  /** @param {number} row */
  const cost = (row) => Math.max(values.x[row], valuesBefore?.x[row] ?? 0);
  let rows = [...names.keys()].filter(cost);
  if (changed) rows = rows.filter((row) => changed.has(names[row]));
  rows.sort((a, b) => cost(b) - cost(a));

  const sides = valuesBefore ? [values, valuesBefore] : [values];
  /**
   * @param {"x" | "y"} direction
   * @param {number} event
   * @param {"self" | "inclusive"} kind
   * @returns {Axis}
   */
  const axis = (direction, event, kind) => ({
    title: `${data.events[event].name}, ${kind}`,
    unit: data.events[event].unit,
    values: sides.flatMap((side) => rows.map((row) => side[direction][row])),
  });
  const x = axis("x", chosenEvent(), "self");
  const other = otherEvent();
  const y = other < 0 ? axis("y", chosenEvent(), "inclusive") : axis("y", other, "self");
  return { values, valuesBefore, rows, axes: { x, y } };
}

/**
 * A function's tooltip.
 * @param {Plot} plot
 * @param {string} name
 * @param {number} row
 */
function describeMark({ values, valuesBefore, axes }, name, row) {
  /** @param {"x" | "y"} direction */
  const line = (direction) => {
    const { title, unit } = axes[direction];
    const before = valuesBefore ? `${amount(valuesBefore[direction][row], unit)} → ` : "";
    return `${title}: ${before}${amount(values[direction][row], unit)}`;
  };
  return [name, line("x"), line("y")].join("\n");
}

/**
 * An arrow with a dot at its tail.
 * @param {CanvasRenderingContext2D} context
 * @param {Point} from
 * @param {Point} to
 */
function drawArrow(context, from, to) {
  const angle = Math.atan2(to.y - from.y, to.x - from.x);
  context.lineWidth = 1.6;
  context.beginPath();
  context.moveTo(from.x, from.y);
  for (const barb of [angle + 0.45, angle - 0.45]) {
    context.lineTo(to.x, to.y);
    context.lineTo(to.x - 9 * Math.cos(barb), to.y - 9 * Math.sin(barb));
  }
  context.stroke();
  drawDot(context, from, 2.5);
}

/**
 * Draws a dot or an arrow for each function. The selected one stands out, or in a comparison,
 * those that got costlier.
 * @param {CanvasRenderingContext2D} context
 * @param {Plot} plot
 * @param {(x: number, y: number) => Point} place
 */
function drawMarks(context, plot, place) {
  const { values, valuesBefore } = plot;
  const accent = themeColour("accent");
  const selected = setting("function");
  /** @type {Mark[]} */
  const drawn = [];
  // Thousands of tiny functions fall on the same few pixels, and one dot does for them.
  const occupied = new Set();
  for (const row of plot.rows) {
    const name = detail.tree.names[row];
    const point = place(values.x[row], values.y[row]);
    if (valuesBefore) {
      const colour = values.x[row] > valuesBefore.x[row] ? COLOURS.vermilion : accent;
      context.fillStyle = colour;
      context.strokeStyle = colour;
      drawArrow(context, place(valuesBefore.x[row], valuesBefore.y[row]), point);
    } else {
      const isSelected = name === selected;
      const square = Math.round(point.x / 2) * 4096 + Math.round(point.y / 2);
      if (!isSelected && occupied.has(square)) continue;
      occupied.add(square);
      context.fillStyle = isSelected ? COLOURS.vermilion : accent;
      context.globalAlpha = isSelected ? 1 : 0.65;
      drawDot(context, point, isSelected ? 6 : 4);
    }
    drawn.push({ ...point, name, describe: () => describeMark(plot, name, row) });
  }
  context.globalAlpha = 1;
  return drawn;
}

/**
 * Names the costliest marks, each on the side that has more room, unless a costlier one is in
 * the way.
 * @param {Surface} surface
 */
function nameMarks({ context, width }) {
  context.fillStyle = themeColour("ink");
  for (const [rank, { x, y, name }] of marks.slice(0, MOST_NAMED_MARKS).entries()) {
    if (marks.slice(0, rank).some((costlier) => Math.abs(costlier.y - y) <= LABEL_HEIGHT)) continue;
    const isOnLeft = x > width / 2;
    const room = isOnLeft ? x - PLOT_MARGIN.left - 15 : width - x - 15;
    // A name above its arrow's head stays clear of the shaft.
    const lift = data.diff ? 9 : 0;
    context.textAlign = isOnLeft ? "right" : "left";
    const text = withoutScopes(context, writtenName(name), Math.min(300, room));
    drawLabel(context, text, isOnLeft ? x - 9 : x + 9, y - lift, Math.min(300, room));
  }
}

function drawScatter() {
  const advice =
    "To plot time against a cause, record one: `-e cpu-clock,cache-misses`, or `page-faults`.";
  part("#scatter .hint").replaceChildren(...prose(data.events.length > 1 ? "" : advice));
  scatterCanvas().hidden = !data.events.length;
  if (!data.events.length) return;
  const plot = scatterPlot();
  const surface = resetCanvas(scatterCanvas(), SCATTER_HEIGHT);
  const place = drawLogAxes(surface, plot.axes.x, plot.axes.y);
  marks = drawMarks(surface.context, plot, place);
  nameMarks(surface);
}

/**
 * @param {MouseEvent} event
 * @returns {Mark | undefined}
 */
function pointedMark(event) {
  /** @param {Point} point */
  const distance = ({ x, y }) => Math.hypot(x - event.offsetX, y - event.offsetY);
  const near = marks.filter((mark) => distance(mark) < POINTER_REACH);
  return near.sort((a, b) => distance(a) - distance(b))[0];
}

/**
 * The costliest mark is the rightmost, so Left goes on through the list and Right goes back.
 * @param {KeyboardEvent} event
 */
function onScatterKey(event) {
  const step = { ArrowLeft: 1, ArrowRight: -1, Enter: 0 }[event.key];
  if (step === undefined || !marks.length) return;
  event.preventDefault();
  markCursor = Math.max(0, Math.min(marks.length - 1, markCursor + step));
  const mark = marks[markCursor];
  if (event.key === "Enter") {
    selectFunction(mark.name);
  } else {
    const corner = scatterCanvas().getBoundingClientRect();
    showTip(mark.describe(), corner.left + mark.x, corner.top + mark.y);
  }
}

function setUpScatter() {
  const canvas = scatterCanvas();
  canvas.onmousemove = (event) => {
    showTip(pointedMark(event)?.describe() ?? "", event.clientX, event.clientY);
  };
  canvas.onmouseleave = hideTip;
  canvas.onblur = hideTip;
  canvas.onclick = (event) => {
    const mark = pointedMark(event);
    if (mark) selectFunction(mark.name);
  };
  canvas.onkeydown = onScatterKey;
}
