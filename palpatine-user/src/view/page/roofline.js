// The roofline: of the run and its phases where a PMU has counted them, and else of the hot loops.

/**
 * One point.
 * @typedef {{name: string, colour: string, intensity: number, gflops: number}} Dot
 */

/**
 * The ceilings. There is a slope for each level of memory.
 * @typedef {{gflops: number, slopes: {name: string, bandwidth: number}[]}} Roof
 */

/** @typedef {(intensity: number, gflops: number) => Point} Projection */

const ROOFLINE_HEIGHT = 300;
const MOST_LOOP_DOTS = 12;

const ROOFLINE_ADVICE =
  "No floating-point loop had its rate measured. With a hardware PMU, `--count roofline` counts " +
  "the FLOPs and the memory traffic of the whole run.";
const CEILINGS_ADVICE =
  "Give the ceilings with `--peak-gflops` and `--peak-bandwidth`; " +
  "`palpatine doctor --roofline` measures them.";
const CORE_ADVICE = "Run `palpatine doctor --roofline` before recording, to get the ceilings.";
const LOOPS_HINT = "Each loop on one core. Its bytes are those that it loads and stores.";

/**
 * @param {Shown} shown
 * @returns {{dots: Dot[], roof: Roof | null, hint: string}}
 */
function countedRoofline(shown) {
  const subjects = subjectsWith("arithmetic_intensity", shown).filter(({ metrics }) => metrics.gflops > 0);
  const dots = subjects.map(({ id, name, metrics }) => ({
    name: id ? `${id} ${name}` : name,
    colour: id ? phaseColour(id) : themeColour("ink"),
    intensity: metrics.arithmetic_intensity,
    gflops: metrics.gflops,
  }));
  const { gflops, bandwidth } = data.ceilings;
  const roof = gflops && bandwidth ? { gflops, slopes: [{ name: "memory", bandwidth }] } : null;
  return { dots, roof, hint: roof ? "" : CEILINGS_ADVICE };
}

/**
 * @param {Shown} shown
 * @returns {{dots: Dot[], roof: Roof | null, hint: string}}
 */
function loopRoofline(shown) {
  const dots = (shown.figures.loops ?? []).flatMap((loop) => {
    const { gflops, gb_per_s: traffic } = loop;
    if (!gflops || !traffic) return [];
    return [{ name: loopPlace(loop), colour: COLOURS.orange, intensity: gflops / traffic, gflops }];
  });
  const { core } = data;
  const roof = core && {
    gflops: core.gflops,
    slopes: [
      { name: "L1", bandwidth: core.cache },
      { name: "memory", bandwidth: core.memory },
    ],
  };
  const hint = roof ? LOOPS_HINT : `${LOOPS_HINT} ${CORE_ADVICE}`;
  return { dots: dots.slice(0, MOST_LOOP_DOTS), roof: roof ?? null, hint };
}

/** @param {Shown} shown */
function drawRoofline(shown) {
  const section = part("#roofline");
  const plots = [countedRoofline(shown), loopRoofline(shown)].filter(({ dots }) => dots.length);
  fillScoped(section, "Roofline", plots.length ? shown : { ...shown, scope: "" });
  if (!plots.length) section.append(remark(ROOFLINE_ADVICE));
  for (const { dots, roof, hint } of plots) {
    const canvas = document.createElement("canvas");
    // The canvas has a width only once it is in the document.
    section.append(canvas, remark(hint));
    plotRoofline(resetCanvas(canvas, ROOFLINE_HEIGHT), dots, roof);
    const descriptions = dots.map(({ name, gflops, intensity }) => {
      return `${name}: ${amount(gflops)} GFLOP/s at ${amount(intensity)} FLOPs a byte`;
    });
    canvas.role = "img";
    canvas.ariaLabel = descriptions.join("; ");
  }
}

/**
 * @param {Surface} surface
 * @param {Dot[]} dots
 * @param {Roof | null} roof
 */
function plotRoofline(surface, dots, roof) {
  const intensities = dots.map(({ intensity }) => intensity);
  const speeds = dots.map(({ gflops }) => gflops);
  // A ridge is the intensity from which the cores are the limit, and no longer that memory.
  const ridges = roof?.slopes.map(({ bandwidth }) => roof.gflops / bandwidth) ?? [];
  const place = drawLogAxes(
    surface,
    { title: "FLOPs a byte", values: [...intensities, ...ridges.map((ridge) => 3 * ridge)] },
    { title: "GFLOP/s", values: [...speeds, roof?.gflops ?? 0] },
  );
  // The axes reach a third of the lowest values.
  const corner = { intensity: Math.min(...intensities, ...ridges) / 3, gflops: Math.min(...speeds) / 3 };
  if (roof) drawRoof(surface, roof, corner, place);
  drawDots(surface, dots, place);
}

/**
 * @param {Surface} surface
 * @param {Roof} roof
 * @param {{intensity: number, gflops: number}} corner The plot's lower left one.
 * @param {Projection} place
 */
function drawRoof({ context, width }, { gflops, slopes }, corner, place) {
  const right = width - PLOT_MARGIN.right;
  context.strokeStyle = themeColour("ink");
  context.fillStyle = themeColour("soft");
  context.lineWidth = 1.5;
  for (const { name, bandwidth } of slopes) {
    // A slope starts where it enters the plot.
    const lowest = Math.max(corner.intensity, corner.gflops / bandwidth);
    const foot = place(lowest, lowest * bandwidth);
    const ridge = place(gflops / bandwidth, gflops);
    context.beginPath();
    context.moveTo(foot.x, foot.y);
    context.lineTo(ridge.x, ridge.y);
    context.lineTo(right, ridge.y);
    context.stroke();
    const label = { x: 0.3 * foot.x + 0.7 * ridge.x, y: 0.3 * foot.y + 0.7 * ridge.y };
    context.fillText(`${name}, ${amount(bandwidth)} GB/s`, label.x + 8, label.y + 8);
  }
  context.textAlign = "right";
  context.fillText(`${amount(gflops)} GFLOP/s`, right - 2, place(1, gflops).y - 9);
  context.textAlign = "left";
}

/**
 * Draws each dot with its name. A name that would cover a dot or an earlier name is left out.
 * @param {Surface} surface
 * @param {Dot[]} dots
 * @param {Projection} place
 */
function drawDots({ context, width }, dots, place) {
  const points = dots.map(({ intensity, gflops }) => place(intensity, gflops));
  /** @type {{left: number, right: number, y: number}[]} */
  const taken = points.map(({ x, y }) => ({ left: x - 4, right: x + 4, y }));
  for (const [index, { name, colour }] of dots.entries()) {
    const { x, y } = points[index];
    context.fillStyle = colour;
    drawDot(context, { x, y }, 5.5);

    const length = Math.min(context.measureText(name).width + 1, width / 2);
    const spots = [0, LABEL_HEIGHT, -LABEL_HEIGHT].flatMap((shift) =>
      [x + 9, x - 9 - length].map((left) => ({ left, right: left + length, y: y + shift })),
    );
    const spot = spots.find(({ left, right, y }) => {
      const near = taken.filter((other) => Math.abs(other.y - y) < LABEL_HEIGHT);
      const isInside = left > PLOT_MARGIN.left && right < width;
      return isInside && near.every((other) => other.right < left || right < other.left);
    });
    if (!spot) continue;
    taken.push(spot);
    context.fillStyle = themeColour("ink");
    drawLabel(context, name, spot.left, spot.y, length);
  }
}
