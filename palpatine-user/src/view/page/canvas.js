// Colours, labels and axes for the views that are drawn on canvases. Lengths are in CSS pixels.

/** @typedef {{context: CanvasRenderingContext2D, width: number, height: number}} Surface */
/** @typedef {{x: number, y: number}} Point */
/** @typedef {{title: string, values: number[], unit?: string}} Axis */

/** Okabe and Ito's palette, whose colours stay distinct with any kind of colour blindness. */
const COLOURS = {
  sky: "#56b4e9",
  orange: "#e69f00",
  green: "#009e73",
  purple: "#cc79a7",
  yellow: "#f0e442",
  vermilion: "#d55e00",
  blue: "#0072b2",
  grey: "#999999",
};
const PALETTE = Object.values(COLOURS);
/** How much white each round through the palette gets, so that later phases are paler. */
const ROUND_TINTS = [0, 0.6, 0.35];
/** Browsers limit a canvas's size, so a very tall one gets a lower resolution. */
const MOST_CANVAS_ROWS = 16000;
/** The room around a plot, which holds its axes' figures and titles. */
const PLOT_MARGIN = { left: 70, right: 10, top: 8, bottom: 40 };
/** The most powers of ten on an axis. Smaller values, and 0, lie on its edge. */
const MOST_DECADES = 7;
/** The least vertical distance between two labels of a plot. */
const LABEL_HEIGHT = 13;
/** A pointer that moves no further while it is pressed has clicked, and not dragged. */
const CLICK_SLACK = 3;

/** @param {number} id A phase's id, from 1. */
function phaseColour(id) {
  const round = Math.floor((id - 1) / PALETTE.length);
  const tint = ROUND_TINTS[round % ROUND_TINTS.length];
  const channels = PALETTE[(id - 1) % PALETTE.length].match(/\w\w/g) ?? [];
  const tinted = channels.map((hex) => Math.round(parseInt(hex, 16) * (1 - tint) + 255 * tint));
  return `#${tinted.map((value) => value.toString(16).padStart(2, "0")).join("")}`;
}

/**
 * The colour for text on a phase's. Of those, only the full blue is too dark for black.
 * @param {string} colour
 */
function inkOn(colour) {
  return colour === COLOURS.blue ? "#fff" : "#000";
}

/**
 * One of the style sheet's colours, in the present theme. A canvas can't refer to them itself.
 * @param {"card" | "ink" | "soft" | "line" | "accent" | "wash"} name
 */
function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * Clears a canvas, and gives it a height and the screen's resolution.
 * @param {HTMLCanvasElement} canvas
 * @param {number} height
 * @returns {Surface}
 */
function resetCanvas(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  const scale = Math.min(devicePixelRatio, MOST_CANVAS_ROWS / height);
  canvas.width = width * scale;
  canvas.height = height * scale;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(scale, scale);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  return { context, width, height };
}

/**
 * A qualified name without as many of its outer scopes as it takes to fit. Its end says the most.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
function withoutScopes(context, name, room) {
  const fits = (/** @type {string} */ text) => text.length < room / 3 && context.measureText(text).width <= room;
  let shown = name;
  while (!fits(shown)) {
    const [scope] = shown.match(/^[\w$]+(::|\\|#|\.(?=[A-Za-z_$]+[\w$]{2}))/) ?? [];
    if (!scope) break;
    shown = shown.slice(scope.length);
  }
  return shown;
}

/**
 * Writes as much of a text as fits in `room`, with an ellipsis for the rest.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {number} room
 */
function drawLabel(context, text, x, y, room) {
  // A C++ name can have thousands of letters, and no more than one in three pixels is measured.
  let shown = text.slice(0, Math.ceil(room / 3));
  if (shown !== text || context.measureText(text).width > room) {
    const fitting = Math.floor((shown.length * room) / context.measureText(shown).width);
    shown = text.slice(0, Math.max(0, fitting - 2));
    shown = shown.length > 1 ? `${shown}…` : "";
  }
  context.fillText(shown, x, y);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Point} centre
 * @param {number} radius
 */
function drawDot(context, centre, radius) {
  context.beginPath();
  context.arc(centre.x, centre.y, radius, 0, 2 * Math.PI);
  context.fill();
}

/**
 * Hatches a time in which nothing recorded.
 * @param {CanvasRenderingContext2D} context
 * @param {number} left
 * @param {number} top
 * @param {number} width
 * @param {number} height
 */
function drawGap(context, left, top, width, height) {
  context.fillStyle = themeColour("card");
  context.fillRect(left, top, width, height);
  context.fillStyle = themeColour("line");
  for (let y = top; y < top + height; y += 5) context.fillRect(left, y, width, 2);
}

/**
 * A logarithmic scale that puts `values` between two pixels, with some room at both ends.
 * @param {number[]} values
 * @param {number} start The pixel of the scale's low end.
 * @param {number} end
 * @returns {{place: (value: number) => number, ticks: number[]}} The ticks are its powers of ten.
 */
function logScale(values, start, end) {
  // There can be too many values to spread them as arguments of `Math.max`.
  const positive = values.filter((value) => value > 0);
  const largest = positive.reduce((a, b) => Math.max(a, b), positive[0] ?? 1);
  const smallest = positive.reduce((a, b) => Math.min(a, b), positive[0] ?? 1);
  const high = Math.log10(largest) + 0.25;
  const low = Math.max(Math.log10(smallest) - 0.5, high - MOST_DECADES);

  const ticks = [];
  for (let power = Math.ceil(low); power <= high; power++) ticks.push(10 ** power);
  /** @param {number} value */
  const place = (value) => {
    const decades = Math.max(Math.log10(value), low) - low;
    return start + ((end - start) * decades) / (high - low);
  };
  return { place, ticks };
}

/**
 * Draws the grid and the titles of a log-log plot.
 * @param {Surface} surface
 * @param {Axis} horizontal
 * @param {Axis} vertical
 * @returns {(x: number, y: number) => Point} Where a pair of values goes.
 */
function drawLogAxes({ context, width, height }, horizontal, vertical) {
  const { left, top } = PLOT_MARGIN;
  const right = width - PLOT_MARGIN.right;
  const bottom = height - PLOT_MARGIN.bottom;
  const xScale = logScale(horizontal.values, left, right);
  const yScale = logScale(vertical.values, bottom, top);

  context.textAlign = "center";
  for (const tick of xScale.ticks) {
    context.fillStyle = themeColour("line");
    context.fillRect(xScale.place(tick), top, 1, bottom - top);
    context.fillStyle = themeColour("soft");
    context.fillText(amount(tick, horizontal.unit), xScale.place(tick), bottom + 12);
  }
  context.textAlign = "right";
  for (const tick of yScale.ticks) {
    context.fillStyle = themeColour("line");
    context.fillRect(left, yScale.place(tick), right - left, 1);
    context.fillStyle = themeColour("soft");
    context.fillText(amount(tick, vertical.unit), left - 6, yScale.place(tick));
  }

  context.fillStyle = themeColour("soft");
  context.textAlign = "center";
  context.fillText(horizontal.title, (left + right) / 2, height - 9);
  context.save();
  context.rotate(-Math.PI / 2);
  context.fillText(vertical.title, -(top + bottom) / 2, 8);
  context.restore();
  context.textAlign = "left";
  return (x, y) => ({ x: xScale.place(x), y: yScale.place(y) });
}
