// The timeline: a track for each band of phases, each curve and each thread's lane, above one axis.

/**
 * One row of the timeline.
 * @typedef {object} Track
 * @property {string} name
 * @property {number} height
 * @property {boolean} [isSelected]
 * @property {(surface: Surface, top: number) => void} draw
 * @property {(time: number) => string} describe The tooltip at a time.
 * @property {(time: number) => void} [select] What a click at a time does.
 */

/** The width of the tracks' names, to the left of time's start. */
const GUTTER = 150;
const AXIS_HEIGHT = 24;
const MOST_CURVES = 5;
/** The axis has at most this many steps between its ticks. */
const MOST_TICKS = 8;
/** The part of a bin by which a selection may overlap it unnoticed, since its edges are rounded. */
const BIN_SLACK = 1e-3;

/** @type {Track[]} The tracks as they were last drawn, from the top. */
let tracks = [];

function timelineCanvas() {
  return find("#timeline canvas", HTMLCanvasElement);
}

/**
 * Where a time is on a timeline of some width.
 * @param {number} time
 * @param {number} width
 */
function timeToX(time, width) {
  const { from, to } = drawnSpan();
  return GUTTER + ((width - GUTTER) * (time - from)) / (to - from);
}

/** @param {Span | null} [dragged] A selection that is being made, to show in place of the last. */
function drawTimeline(dragged = null) {
  timelineCanvas().hidden = !detail.span;
  const lanes = shownLanes();
  if (!dragged) drawThreads(lanes);
  if (!detail.span) return;
  const curves = detail.curves.filter((curve) => curve.values.some(Boolean)).slice(0, MOST_CURVES);
  tracks = [...detail.bands.map(bandTrack), ...curves.map(curveTrack), ...laneTracks(lanes)];

  const tracksHeight = tracks.reduce((sum, track) => sum + track.height, 0);
  const surface = resetCanvas(timelineCanvas(), tracksHeight + AXIS_HEIGHT);
  let top = 0;
  for (const { name, height, isSelected, draw } of tracks) {
    draw(surface, top);
    surface.context.globalAlpha = 1;
    surface.context.fillStyle = themeColour(isSelected ? "accent" : "soft");
    drawLabel(surface.context, name, 0, top + height / 2 - 2, GUTTER - 10);
    top += height;
  }
  for (const [from, to] of detail.gaps) {
    const left = Math.max(GUTTER, timeToX(from, surface.width));
    drawGap(surface.context, left, 0, Math.max(0, timeToX(to, surface.width) - left), tracksHeight);
  }
  drawTimeAxis(surface, tracksHeight);
  const selected = dragged ?? spanSetting("time");
  if (selected) drawTimeSelection(surface, tracksHeight, selected);
}

/** @param {number} id */
function phaseTitle(id) {
  return `${id} ${data.phases.find((phase) => phase.id === id)?.display_name ?? ""}`;
}

/**
 * A track with a coloured block for each stay in a phase.
 * @param {Band} band
 * @returns {Track}
 */
function bandTrack({ name, stays }) {
  /** @param {number} time */
  const phaseAt = (time) => {
    const [, , id] = stays.find(([from, to]) => time >= from && time <= to) ?? [];
    return id;
  };
  return {
    name: detail.bands.length > 1 ? name : "phases",
    height: 28,
    draw({ context, width }, top) {
      for (const [from, to, id] of stays) {
        const left = timeToX(from, width);
        const room = timeToX(to, width) - left;
        context.globalAlpha = setting("phase") && !isSelectedPhase({ id }) ? 0.25 : 1;
        context.fillStyle = phaseColour(id);
        context.fillRect(left, top, Math.max(room - 0.5, 0.5), 23);
        if (room <= 12) continue;
        // A faded block is nearly the card's colour.
        context.fillStyle = context.globalAlpha < 1 ? themeColour("soft") : inkOn(phaseColour(id));
        context.globalAlpha = 1;
        drawLabel(context, room > 60 ? phaseTitle(id) : String(id), left + 3, top + 12, room - 4);
      }
    },
    describe: (time) => (phaseAt(time) ? phaseTitle(phaseAt(time) ?? 0) : "Nothing recorded"),
    select: (time) => togglePhase(phaseAt(time)),
  };
}

/**
 * A track with a filled step curve, scaled to its own peak. A bin without a value is drawn as 0.
 * @param {Curve} curve
 * @returns {Track}
 */
function curveTrack(curve) {
  const values = curve.values.map((value) => value ?? 0);
  const peak = Math.max(0, ...values);
  return {
    name: curve.name,
    height: 38,
    draw({ context, width }, top) {
      const baseline = top + 33;
      const binWidth = (width - GUTTER) / values.length;
      context.beginPath();
      context.moveTo(GUTTER, baseline);
      for (const [bin, value] of values.entries()) {
        const y = baseline - (30 * Math.max(0, value)) / peak;
        context.lineTo(GUTTER + bin * binWidth, y);
        context.lineTo(GUTTER + (bin + 1) * binWidth, y);
      }
      context.strokeStyle = themeColour("accent");
      context.stroke();
      context.lineTo(width, baseline);
      context.fillStyle = themeColour("wash");
      context.fill();
    },
    describe(time) {
      const { from, to } = drawnSpan();
      const bin = Math.floor(((time - from) / (to - from)) * values.length);
      const value = curve.values[Math.min(bin, values.length - 1)];
      return `${curve.name}: ${value === null ? "not measured" : amount(value)} (peak ${amount(peak)})`;
    },
  };
}

/**
 * Ticks at multiples of 1, 2 or 5 times a power of ten seconds, or for a growing source by the clock.
 * @returns {{time: number, text: string}[]}
 */
function timeTicks() {
  const { from, to } = drawnSpan();
  const origin = timeOrigin();
  if (origin) {
    const ticks = clockTicks({ from: origin + from, to: origin + to }, MOST_TICKS);
    return ticks.map(({ time, text }) => ({ time: time - origin, text }));
  }
  const shortest = (to - from) / MOST_TICKS;
  const decade = 10 ** Math.floor(Math.log10(shortest));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= shortest) ?? shortest;
  const times = Array.from({ length: MOST_TICKS + 1 }, (_, index) => (Math.ceil(from / step) + index) * step);
  return times.map((time) => ({ time, text: `${significant(time, 9)} s` }));
}

/**
 * @param {Surface} surface
 * @param {number} top
 */
function drawTimeAxis({ context, width }, top) {
  context.fillStyle = themeColour("soft");
  if (timeOrigin()) context.fillText(zoneName(timeOrigin()), 0, top + 12);
  for (const { time, text } of timeTicks()) {
    const x = timeToX(time, width);
    // The last pixels have no room for a tick's text.
    if (x > width - 50) continue;
    context.fillRect(x, top, 1, 5);
    context.fillText(text, x + 3, top + 12);
  }
}

/**
 * Frames a span of the tracks, and fades the rest.
 * @param {Surface} surface
 * @param {number} height That of all tracks.
 * @param {Span} span
 */
function drawTimeSelection({ context, width }, height, { from, to }) {
  const left = timeToX(from, width);
  const right = timeToX(to, width);
  context.globalAlpha = 0.65;
  context.fillStyle = themeColour("card");
  context.fillRect(GUTTER, 0, Math.max(0, left - GUTTER), height);
  context.fillRect(right, 0, width, height);
  context.strokeStyle = themeColour("ink");
  context.strokeRect(left, 0, right - left, height);
}

/**
 * Selects the whole bins that a span touches, and at least one.
 * @param {Span} span
 */
function selectTime({ from, to }) {
  const start = binStart(0);
  const binLength = binStart(1) - start;
  const first = Math.max(0, Math.floor((from - start) / binLength + BIN_SLACK));
  const end = Math.max(first + 1, Math.ceil((to - start) / binLength - BIN_SLACK));
  change({ time: spanValue({ from: binStart(first), to: binStart(end) }) });
}

/**
 * The time under the pointer, or the nearest that is drawn.
 * @param {PointerEvent} event
 */
function pointedTime(event) {
  const { from, to } = drawnSpan();
  const share = (event.offsetX - GUTTER) / (timelineCanvas().clientWidth - GUTTER);
  return from + (to - from) * Math.max(0, Math.min(1, share));
}

/** @param {PointerEvent} event */
function pointedTrack(event) {
  let top = 0;
  for (const track of tracks) {
    if (event.offsetY >= top && event.offsetY < top + track.height) return track;
    top += track.height;
  }
  return undefined;
}

/**
 * @param {PointerEvent | null} press Where the button went down, if it is down.
 * @param {PointerEvent} event Where the pointer is.
 * @returns {Span | null} The time between the two, if this is a drag.
 */
function draggedSpan(press, event) {
  if (!press || Math.abs(event.clientX - press.clientX) <= CLICK_SLACK) return null;
  const times = [pointedTime(press), pointedTime(event)];
  return { from: Math.min(...times), to: Math.max(...times) };
}

/**
 * Left and Right move the selected time by its own length, and Up and Down double and halve it.
 * Without a selection they start from the first tenth. `t` goes through the lanes.
 * @param {KeyboardEvent} event
 */
function onTimelineKey(event) {
  if (event.key === "t") {
    const lanes = shownLanes();
    toggleLane(lanes[lanes.findIndex(isSelectedLane) + 1]);
    return;
  }
  const move = {
    ArrowLeft: { shift: -1, scale: 1 },
    ArrowRight: { shift: 1, scale: 1 },
    ArrowUp: { shift: 0, scale: 2 },
    ArrowDown: { shift: 0, scale: 0.5 },
  }[event.key];
  if (!move) return;
  event.preventDefault();

  const whole = drawnSpan();
  const selected = spanSetting("time");
  const span = selected ?? { from: whole.from, to: whole.from + (whole.to - whole.from) / 10 };
  const length = span.to - span.from;
  const wanted = selected ? span.from + move.shift * length : span.from;
  const from = Math.max(whole.from, Math.min(wanted, whole.to - length));
  selectTime({ from, to: from + length * move.scale });
}

function setUpTimeline() {
  const canvas = timelineCanvas();
  /** @type {PointerEvent | null} */
  let press = null;
  canvas.onpointerdown = (event) => {
    press = event;
    // A drag goes on when the pointer leaves the canvas.
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const dragged = draggedSpan(press, event);
    if (dragged) drawTimeline(dragged);
    const time = pointedTime(event);
    const description = pointedTrack(event)?.describe(time) ?? "";
    const when = timeOrigin() ? dateText(timeOrigin() + time) : `${time.toFixed(3)} s`;
    showTip(`${when}\n${description}`, event.clientX, event.clientY);
  };
  canvas.onpointerup = (event) => {
    const dragged = draggedSpan(press, event);
    press = null;
    if (dragged) selectTime(dragged);
    else pointedTrack(event)?.select?.(pointedTime(event));
  };
  canvas.onpointercancel = () => {
    press = null;
  };
  canvas.onpointerleave = hideTip;
  canvas.onkeydown = onTimelineKey;
}
