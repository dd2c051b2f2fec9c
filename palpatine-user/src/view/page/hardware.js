// Top-down bars and the roofline, for the run and for each phase. Both need a PMU's counts.

/**
 * A phase, or the whole run, which has the id 0.
 * @typedef {{id: number, name: string, metrics: Record<string, number>}} Subject
 */

/** The four uses of a pipeline's slots, each with the metrics of the level below it. */
const SLOT_CATEGORIES = [
  { metric: "retiring", colour: COLOURS.green, parts: ["light_operations", "heavy_operations"] },
  {
    metric: "bad_speculation",
    colour: COLOURS.purple,
    parts: ["branch_mispredicts", "machine_clears"],
  },
  { metric: "frontend_bound", colour: COLOURS.sky, parts: ["fetch_latency", "fetch_bandwidth"] },
  { metric: "backend_bound", colour: COLOURS.orange, parts: ["memory_bound", "core_bound"] },
];
/** A smaller part of a bar has no room for its percentage. */
const SMALLEST_LABELLED_SHARE = 0.06;
const MOST_SUBJECT_PHASES = 16;
const ROOFLINE_HEIGHT = 300;

const TOP_DOWN_ADVICE =
  "Record with `--count topdown` to see where the pipeline's slots go. It needs a hardware PMU.";
const ROOFLINE_ADVICE =
  "Record with `--count roofline` to count FLOPs and memory traffic. It needs a hardware PMU.";
const CEILINGS_ADVICE =
  "Give the ceilings with `--peak-gflops` and `--peak-bandwidth`; " +
  "`palpatine doctor --roofline` measures them.";

/**
 * Those that have a metric, of the whole run and the selected phase, or all phases if none is.
 * @param {string} metric
 * @returns {Subject[]}
 */
function subjectsWith(metric) {
  // A single phase would only repeat the whole run.
  let phases = data.phases.length > 1 ? data.phases : [];
  if (setting("phase")) phases = phases.filter(isSelectedPhase);
  const run = { id: 0, name: "whole run", metrics: data.summary.metrics };
  return [run, ...phases.slice(0, MOST_SUBJECT_PHASES)].filter(({ metrics }) => metric in metrics);
}

/** @param {string} metric */
function slotTitle(metric) {
  return metric.replace("_", " ");
}

/**
 * A bar with a part for each category. A part's tooltip has the level below, if that was counted.
 * @param {Record<string, number>} metrics
 */
function topDownBar(metrics) {
  /** @param {string} metric */
  const describe = (metric) => `${slotTitle(metric)}: ${percent(metrics[metric])}`;
  const bar = element("div.bar");
  for (const { metric, colour, parts } of SLOT_CATEGORIES) {
    const share = metrics[metric] ?? 0;
    const piece = element("span", share > SMALLEST_LABELLED_SHARE ? percent(share) : "");
    piece.style.width = `${100 * share}%`;
    piece.style.background = colour;
    const details = parts.filter((name) => name in metrics).map((name) => `  ${describe(name)}`);
    piece.title = [describe(metric), ...details].join("\n");
    bar.append(piece);
  }
  return bar;
}

function drawTopDown() {
  const section = part("#topdown");
  const subjects = subjectsWith("retiring");
  section.replaceChildren(element("h2", "Top-down"));
  if (!subjects.length) {
    section.append(remark(TOP_DOWN_ADVICE));
    return;
  }
  for (const { id, name, metrics } of subjects) {
    section.append(element("div", id ? `${id}  ${name}` : name), topDownBar(metrics));
  }
  const legend = element("p.hint");
  for (const { metric, colour } of SLOT_CATEGORIES) {
    legend.append(swatch(colour), `${slotTitle(metric)}\u2003`);
  }
  section.append(legend);
}

function drawRoofline() {
  const section = part("#roofline");
  const subjects = subjectsWith("arithmetic_intensity").filter(({ metrics }) => metrics.gflops > 0);
  const title = element("h2", "Roofline");
  if (!subjects.length) {
    section.replaceChildren(title, element("p.hint", ROOFLINE_ADVICE));
    return;
  }
  const { gflops, bandwidth } = data.ceilings;
  const canvas = document.createElement("canvas");
  const hint = element("p.hint", gflops && bandwidth ? "" : CEILINGS_ADVICE);
  // The canvas has a width only once it is in the document.
  section.replaceChildren(title, canvas, hint);
  plotRoofline(resetCanvas(canvas, ROOFLINE_HEIGHT), subjects);

  const descriptions = subjects.map(({ name, metrics }) => {
    const intensity = amount(metrics.arithmetic_intensity);
    return `${name}: ${amount(metrics.gflops)} GFLOP/s at ${intensity} FLOPs a byte`;
  });
  canvas.role = "img";
  canvas.ariaLabel = descriptions.join("; ");
}

/**
 * @param {Surface} surface
 * @param {Subject[]} subjects
 */
function plotRoofline(surface, subjects) {
  const { context, width } = surface;
  const { gflops, bandwidth } = data.ceilings;
  const intensities = subjects.map(({ metrics }) => metrics.arithmetic_intensity);
  const speeds = subjects.map(({ metrics }) => metrics.gflops);
  // The ridge is the intensity from which the cores are the limit, and no longer the memory.
  const ridge = gflops && bandwidth ? gflops / bandwidth : 0;
  const place = drawLogAxes(
    surface,
    { title: "FLOPs a byte", values: [...intensities, ridge * 3] },
    { title: "GFLOP/s", values: [...speeds, gflops ?? 0] },
  );

  if (gflops && bandwidth) {
    // The slope starts where it enters the plot, whose axes reach a third of the lowest values.
    const atLeftEdge = Math.min(...intensities, ridge) / 3;
    const atBottomEdge = Math.min(...speeds) / 3 / bandwidth;
    const lowest = Math.max(atLeftEdge, atBottomEdge);
    const foot = place(lowest, lowest * bandwidth);
    const corner = place(ridge, gflops);
    const right = width - PLOT_MARGIN.right;
    context.strokeStyle = themeColour("ink");
    context.lineWidth = 1.5;
    context.beginPath();
    context.moveTo(foot.x, foot.y);
    context.lineTo(corner.x, corner.y);
    context.lineTo(right, corner.y);
    context.stroke();
    context.fillStyle = themeColour("soft");
    context.textAlign = "right";
    const limits = `${amount(bandwidth)} GB/s, ${amount(gflops)} GFLOP/s`;
    context.fillText(limits, right - 2, corner.y - 9);
    context.textAlign = "left";
  }
  drawSubjects(surface, subjects, place);
}

/**
 * Draws a named dot for each subject. A name moves down until it is clear of those before it.
 * @param {Surface} surface
 * @param {Subject[]} subjects
 * @param {(intensity: number, gflops: number) => Point} place
 */
function drawSubjects({ context, width }, subjects, place) {
  /** @type {Point[]} */
  const labels = [];
  /** @param {Point} label */
  const collides = ({ x, y }) =>
    labels.some((other) => Math.abs(other.x - x) < 100 && Math.abs(other.y - y) < LABEL_HEIGHT);
  for (const { id, name, metrics } of subjects) {
    const point = place(metrics.arithmetic_intensity, metrics.gflops);
    context.fillStyle = id ? phaseColour(id) : themeColour("ink");
    drawDot(context, point, 5.5);

    const label = { ...point };
    while (collides(label)) label.y += LABEL_HEIGHT;
    labels.push(label);
    context.fillStyle = themeColour("ink");
    drawLabel(context, id ? `${id} ${name}` : name, label.x + 9, label.y, width - label.x - 12);
  }
}
