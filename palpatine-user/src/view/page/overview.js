// The cost of a store's or a fleet's services over clock time, stacked, with the changes marked.

/**
 * @typedef {object} Overview
 * @property {string} event
 * @property {string} unit
 * @property {number[]} edges Of the bins, in seconds since 1970.
 * @property {{name: string | null, mean: number, costs: (number | null)[]}[]} services The last may be all others.
 */

const OVERVIEW_HEIGHT = 210;
const OVERVIEW_MARGIN = { left: 78, top: 20, bottom: 24 };
/** How near the pointer has to be to a change's mark. */
const MARK_REACH = 8;

/** @type {Overview | null} */
let overview = null;
/** @type {PointerEvent | null} Where the button went down, if it is down. */
let overviewPress = null;

function overviewCanvas() {
  return find("#overview canvas", HTMLCanvasElement);
}

function isDraggingOverview() {
  return overviewPress !== null;
}

/**
 * @param {Overview} shown
 * @param {number} index
 */
function serviceColour({ services }, index) {
  return services[index].name === null ? COLOURS.grey : PALETTE[index];
}

/**
 * Where times and costs are on the canvas.
 * @param {Overview} shown
 */
function overviewScales({ edges, services }) {
  const { left, top, bottom } = OVERVIEW_MARGIN;
  const span = { from: edges[0], to: edges[edges.length - 1] };
  const width = overviewCanvas().clientWidth - left;
  const sums = edges.slice(1).map((_, bin) => services.reduce((sum, { costs }) => sum + (costs[bin] ?? 0), 0));
  const peak = Math.max(...sums) || 1;
  const height = OVERVIEW_HEIGHT - top - bottom;
  return {
    span,
    peak,
    x: (/** @type {number} */ time) => left + (width * (time - span.from)) / (span.to - span.from),
    y: (/** @type {number} */ cost) => top + height * (1 - cost / peak),
    timeAt: (/** @type {number} */ x) => span.from + (span.to - span.from) * Math.max(0, Math.min(1, (x - left) / width)),
    costAt: (/** @type {number} */ y) => peak * (1 - (y - top) / height),
  };
}

/** @param {Overview | null} shown */
function showOverview(shown) {
  overview = shown;
  part("#overview").hidden = !shown;
  if (!shown) return;
  part("#overview-title").textContent = `${shown.event} by service`;
  const entries = shown.services.map(({ name, mean }, index) => {
    const title = name === null ? "all others" : link(narrowedAddress([["service", name]]), name);
    return element("span", swatch(serviceColour(shown, index)), title, element("span.soft", ` ${rateText(mean, shown)}`));
  });
  part("#services").replaceChildren(...entries);
  overviewCanvas().ariaLabel = `Cost over time, from ${dateText(shown.edges[0])}. The services are listed below.`;
  drawOverview();
}

/** @param {Span | null} [dragged] In seconds since 1970. */
function drawOverview(dragged = null) {
  const shown = overview;
  if (!shown) return;
  const { context, width } = resetCanvas(overviewCanvas(), OVERVIEW_HEIGHT);
  const { span, peak, x, y } = overviewScales(shown);
  for (const [bin, start] of shown.edges.slice(0, -1).entries()) {
    const left = Math.round(x(start));
    const room = Math.round(x(shown.edges[bin + 1])) - left;
    let sum = 0;
    for (const [index, { costs }] of shown.services.entries()) {
      const top = Math.round(y(sum + (costs[bin] ?? 0)));
      context.fillStyle = serviceColour(shown, index);
      context.fillRect(left, top, room, Math.round(y(sum)) - top);
      sum += costs[bin] ?? 0;
    }
    if (shown.services[0]?.costs[bin] === null) drawGap(context, left, y(peak), room, y(0) - y(peak));
  }

  context.fillStyle = themeColour("soft");
  for (const { time, text } of clockTicks(span, width / 120)) {
    context.fillRect(x(time), y(0), 1, 5);
    if (x(time) < width - 60) context.fillText(text, x(time) + 3, y(0) + 13);
  }
  context.textAlign = "right";
  for (const cost of [peak / 2, peak]) context.fillText(rateText(cost, shown), OVERVIEW_MARGIN.left - 6, y(cost));
  context.fillText(zoneName(span.to), OVERVIEW_MARGIN.left - 6, y(0) + 13);

  context.textAlign = "center";
  context.fillStyle = themeColour("ink");
  for (const [index, { time }] of changeMarks().entries()) {
    context.fillRect(x(time), y(peak) - 3, 1, y(0) - y(peak) + 3);
    context.fillText(String(index + 1), x(time), 9);
  }
  const chosen = data && selectedTime();
  const framed = dragged ?? (chosen && { from: chosen.from + timeOrigin(), to: chosen.to + timeOrigin() });
  if (!framed) return;
  context.strokeStyle = themeColour("ink");
  context.strokeRect(x(framed.from), y(peak), x(framed.to) - x(framed.from), y(0) - y(peak));
}

/**
 * What is under the pointer: its tooltip, and the address that a click leads to.
 * @param {Overview} shown
 * @param {PointerEvent} event
 * @returns {{text: string, address?: string}}
 */
function pointedInOverview(shown, { offsetX, offsetY }) {
  const { x, timeAt, costAt } = overviewScales(shown);
  const mark = changeMarks().find(({ time }) => Math.abs(x(time) - offsetX) < MARK_REACH);
  if (mark) return mark;
  const time = timeAt(offsetX);
  const bin = Math.max(0, shown.edges.findIndex((edge) => edge >= time) - 1);
  let sum = 0;
  for (const { name, costs } of shown.services) {
    const cost = costs[bin];
    if (cost === null) return { text: `${dateText(time)}\nNothing recorded` };
    sum += cost;
    if (sum < costAt(offsetY)) continue;
    const text = `${dateText(time)}\n${name ?? "all others"}: ${rateText(cost, shown)}`;
    return name === null ? { text } : { text, address: narrowedAddress([["service", name]]) };
  }
  return { text: `${dateText(time)}\nAll services: ${rateText(sum, shown)}` };
}

/**
 * The whole bins that a drag has touched, if the pointer has been dragged.
 * @param {Overview} shown
 * @param {PointerEvent} event
 * @returns {Span | null}
 */
function draggedInOverview(shown, event) {
  if (!overviewPress || Math.abs(event.clientX - overviewPress.clientX) <= CLICK_SLACK) return null;
  const { span, timeAt } = overviewScales(shown);
  const times = [timeAt(overviewPress.offsetX), timeAt(event.offsetX)];
  // A fleet reads whole minutes much faster.
  const grain = span.to - span.from >= 1800 ? 60 : 1;
  return { from: grain * Math.floor(Math.min(...times) / grain), to: grain * Math.ceil(Math.max(...times) / grain) };
}

function setUpOverview() {
  const canvas = overviewCanvas();
  canvas.onpointerdown = (event) => {
    overviewPress = event;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!overview) return;
    if (overviewPress) drawOverview(draggedInOverview(overview, event));
    showTip(pointedInOverview(overview, event).text, event.clientX, event.clientY);
  };
  canvas.onpointerup = (event) => {
    if (!overview) return;
    const dragged = draggedInOverview(overview, event);
    overviewPress = null;
    const address = dragged
      ? narrowedAddress(timePairs(dragged), { time: "", window: "" })
      : pointedInOverview(overview, event).address;
    if (address) goTo(address);
  };
  canvas.onpointercancel = () => (overviewPress = null);
  canvas.onpointerleave = hideTip;
}
