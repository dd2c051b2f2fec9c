// Phase bands, curves and thread lanes over time.

const GUTTER = 150;
const CURVES = 5;
/** @type {{top: number, bottom: number, describe: (time: number) => string, choose?: (time: number) => void}[]} */
let tracks = [];

function timelineCanvas() {
  return find("#timeline canvas", HTMLCanvasElement);
}

/** @param {[number, number] | null} [dragged] A selection that is being made. */
function drawTimeline(dragged = null) {
  const { span, bands, lanes, cube } = detail;
  timelineCanvas().hidden = !span;
  if (!span) return;
  const curves = detail.curves.filter((curve) => curve.values.some(Boolean)).slice(0, CURVES);
  const { pen, width } = surface(timelineCanvas(), 28 * bands.length + 38 * curves.length + 18 * lanes.length + 24);
  const x = (/** @type {number} */ time) => GUTTER + ((width - GUTTER) * (time - span[0])) / (span[1] - span[0]);
  const share = (/** @type {number} */ time) => Math.min(0.999999, (time - span[0]) / (span[1] - span[0]));
  let top = 0;
  tracks = [];
  /** @param {string} name @param {number} height @param {(time: number) => string} describe @param {(time: number) => void} [choose] */
  const finish = (name, height, describe, choose) => {
    pen.fillStyle = ink(name === setting("lane") ? "accent" : "soft");
    label(pen, name, 0, top + height / 2 - 2, GUTTER - 10);
    tracks.push({ top, bottom: (top += height), describe, choose });
  };

  const phaseName = (/** @type {number} */ id) => `${id} ${data.phases.find((phase) => phase.id === id)?.name ?? ""}`;
  for (const { name, stays } of bands) {
    for (const [from, to, id] of stays) {
      const room = x(to) - x(from);
      pen.globalAlpha = setting("phase") && setting("phase") !== String(id) ? 0.25 : 1;
      pen.fillStyle = phaseColour(id);
      pen.fillRect(x(from), top, Math.max(room - 0.5, 0.5), 23);
      pen.fillStyle = id % PALETTE.length === 7 ? "#fff" : "#000";
      if (room > 12) label(pen, room > 60 ? phaseName(id) : String(id), x(from) + 3, top + 12, room - 4);
    }
    pen.globalAlpha = 1;
    const at = (/** @type {number} */ time) => stays.find(([, to]) => time <= to)?.[2];
    finish(bands.length > 1 ? name : "phases", 28, (time) => phaseName(at(time) ?? 0), (time) => toggle("phase", String(at(time) ?? "")));
  }
  for (const { name, values } of curves) {
    const peak = values.reduce((/** @type {number} */ most, value) => Math.max(most, value ?? 0), 0);
    const step = (width - GUTTER) / values.length;
    pen.beginPath();
    pen.moveTo(GUTTER, top + 33);
    values.forEach((value, bin) => [0, 1].forEach((edge) => pen.lineTo(GUTTER + (bin + edge) * step, top + 33 - (30 * Math.max(0, value ?? 0)) / peak)));
    [pen.strokeStyle, pen.fillStyle] = [ink("accent"), ink("wash")];
    pen.stroke();
    pen.lineTo(width, top + 33);
    pen.fill();
    finish(name, 38, (time) => `${name}: ${amount(values[Math.floor(share(time) * values.length)] ?? 0)} (peak ${amount(peak)})`);
  }
  const columns = Math.ceil(detail.bins / detail.coarseness);
  const [activity, inFocus] = [lanes.map(() => new Float64Array(columns)), focused()];
  eachSelected(chosenEvent(), { anyTime: true, anyLane: true }, (at) => {
    if (!inFocus || inFocus[cube.node[at]]) activity[cube.lane[at]][cube.bin[at]] += cube.weight[at];
  });
  const busiest = activity.reduce((most, lane) => Math.max(most, ...lane), 0);
  lanes.forEach((name, lane) => {
    pen.fillStyle = ink("accent");
    activity[lane].forEach((weight, bin) => {
      pen.globalAlpha = weight ? 0.15 + (0.85 * weight) / busiest : 0;
      const [left, right] = [bin, bin + 1].map((edge) => Math.round(x(binStart(edge))));
      pen.fillRect(left, top, right - left, 13);
    });
    pen.globalAlpha = 1;
    finish(name, 18, () => `thread ${name}`, () => toggle("lane", name));
  });

  const rough = (span[1] - span[0]) / 8;
  const tick = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough) ?? rough;
  pen.fillStyle = ink("soft");
  for (let turn = Math.ceil(span[0] / tick); x(turn * tick) < width - 40; turn++) {
    pen.fillRect(x(turn * tick), top, 1, 5);
    pen.fillText(`${Number((turn * tick).toPrecision(9))} s`, x(turn * tick) + 3, top + 12);
  }
  const selected = dragged ?? timeSetting("time");
  if (selected) {
    [pen.fillStyle, pen.strokeStyle, pen.globalAlpha] = [ink("card"), ink("ink"), 0.65];
    pen.fillRect(GUTTER, 0, Math.max(0, x(selected[0]) - GUTTER), top);
    pen.fillRect(x(selected[1]), 0, width, top);
    pen.strokeRect(x(selected[0]), 0, x(selected[1]) - x(selected[0]), top);
  }
}

/** Selects the whole bins that a span touches. @param {number} from @param {number} to */
function selectTime(from, to) {
  const [start, step] = [binStart(0), binStart(1) - binStart(0)];
  const first = Math.max(0, Math.floor((from - start) / step + 1e-3));
  const edges = [first, Math.max(first + 1, Math.ceil((to - start) / step - 1e-3))];
  change({ time: edges.map((bin) => Number(binStart(bin).toPrecision(9))).join("_") });
}

function watchTimeline() {
  const canvas = timelineCanvas();
  /** @type {PointerEvent | null} */
  let pressed = null;
  const time = (/** @type {PointerEvent} */ event) => {
    const [from, to] = detail.span ?? [0, 0];
    return from + (to - from) * Math.max(0, Math.min(1, (event.offsetX - GUTTER) / (canvas.clientWidth - GUTTER)));
  };
  const track = (/** @type {PointerEvent} */ event) => tracks.find(({ top, bottom }) => event.offsetY >= top && event.offsetY < bottom);
  /** @param {PointerEvent} event @returns {[number, number] | null} */
  const dragged = (event) => (pressed && Math.abs(event.clientX - pressed.clientX) > 3 ? [Math.min(time(pressed), time(event)), Math.max(time(pressed), time(event))] : null);
  canvas.onpointerdown = (event) => canvas.setPointerCapture((pressed = event).pointerId);
  canvas.onpointermove = (event) => {
    if (dragged(event)) drawTimeline(dragged(event));
    tip(`${time(event).toFixed(3)} s\n${track(event)?.describe(time(event)) ?? ""}`, event.clientX, event.clientY);
  };
  canvas.onpointerup = (event) => {
    const span = dragged(event);
    pressed = null;
    if (span) selectTime(...span);
    else track(event)?.choose?.(time(event));
  };
  canvas.onpointerleave = () => tip("");
  canvas.onkeydown = (event) => {
    const whole = detail.span ?? [0, 0];
    const [from, to] = timeSetting("time") ?? [whole[0], whole[0] + (whole[1] - whole[0]) / 10];
    const [length, moves] = [to - from, timeSetting("time") ? 1 : 0];
    const start = { ArrowLeft: from - moves * length, ArrowRight: from + moves * length, ArrowUp: from, ArrowDown: from }[event.key];
    if (event.key === "t") toggle("lane", detail.lanes[detail.lanes.indexOf(setting("lane")) + 1] ?? "");
    if (start === undefined) return;
    event.preventDefault();
    const clamped = Math.max(whole[0], Math.min(start, whole[1] - length));
    selectTime(clamped, clamped + length * ({ ArrowUp: 2, ArrowDown: 0.5 }[event.key] ?? 1));
  };
}
