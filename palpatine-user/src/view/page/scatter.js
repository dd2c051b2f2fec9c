// One point for each function: its cost against another event. In a difference, an arrow.

/** @type {{x: number, y: number, name: string, text: () => string}[]} */
let points = [];
let pointCursor = -1;

function scatterCanvas() {
  return find("#scatter canvas", HTMLCanvasElement);
}

/** @returns {number} The event of the vertical axis, or -1 for inclusive cost. */
function otherEvent() {
  return setting("other") ? eventIndex("other") : data.events.findIndex((_, event) => event !== chosenEvent());
}

/** @param {CanvasRenderingContext2D} pen @param {number[]} from @param {number[]} to */
function arrow(pen, from, to) {
  const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
  pen.beginPath();
  pen.moveTo(from[0], from[1]);
  for (const turn of [0.45, -0.45]) {
    pen.lineTo(to[0], to[1]);
    pen.lineTo(to[0] - 9 * Math.cos(angle + turn), to[1] - 9 * Math.sin(angle + turn));
  }
  pen.stroke();
}

function drawScatter() {
  const [chosen, other] = [chosenEvent(), otherEvent()];
  part("#scatter .hint").replaceChildren(...prose(data.events.length > 1 ? "" : "To plot time against a cause, record one: `-e cpu-clock,cache-misses`, or `page-faults`."));
  scatterCanvas().hidden = !data.events.length;
  if (!data.events.length) return;
  const { names } = detail.tree;
  const sides = (data.diff ? [2, 1] : [undefined]).map((side) => {
    const { own, total } = costs(chosen, side);
    return [own, other < 0 ? total : costs(other, side).own];
  });
  const changed = data.diff && new Set(data.diff.rows.filter((row) => row.significant).map((row) => row.name));
  const rows = [...names.keys()].filter((row) => sides.some(([x]) => x[row]) && (changed?.has(names[row]) ?? true));
  const weight = (/** @type {number} */ row) => Math.max(...sides.map(([x]) => x[row]));
  rows.sort((a, b) => weight(b) - weight(a));
  const axes = [chosen, other].map((event, axis) => {
    const { name, isTime } = data.events[event < 0 ? chosen : event];
    return { title: `${name}, ${event < 0 ? "inclusive" : "self"}`, isTime, values: sides.flatMap((side) => rows.map((row) => side[axis][row])) };
  });
  const { pen, width } = surface(scatterCanvas(), 375);
  const place = logAxes(pen, width, 375, axes);
  const [accent, selected] = [ink("accent"), setting("function")];
  /** @type {Set<number>} */
  const taken = new Set();
  points = rows.flatMap((row) => {
    const [[x, y], before] = sides.map(([xs, ys]) => place(xs[row], ys[row]));
    // Thousands of tiny functions fall on the same few pixels.
    const pixel = Math.round(x / 2) * 4096 + Math.round(y / 2);
    if (!before && names[row] !== selected && taken.has(pixel)) return [];
    taken.add(pixel);
    const isWorse = before ? sides[0][0][row] > sides[1][0][row] : names[row] === selected;
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [isWorse ? "#d55e00" : accent, isWorse ? "#d55e00" : accent, 1.6];
    pen.globalAlpha = isWorse || before ? 1 : 0.65;
    if (before) arrow(pen, before, [x, y]);
    pen.beginPath();
    pen.arc(...(before ?? [x, y]), before ? 2.5 : isWorse ? 6 : 4, 0, 7);
    pen.fill();
    const text = () => [names[row], ...axes.map(({ title, isTime }, axis) => `${title}: ${sides.map((side) => amount(side[axis][row], isTime)).reverse().join(" → ")}`)].join("\n");
    return [{ x, y, name: names[row], text }];
  });
  [pen.globalAlpha, pen.fillStyle] = [1, ink("ink")];
  points.slice(0, 4).forEach(({ x, y, name }, rank) => {
    const isLeft = x > width / 2;
    pen.textAlign = isLeft ? "right" : "left";
    if (points.slice(0, rank).every((above) => Math.abs(above.y - y) > 13)) label(pen, name, x + (isLeft ? -9 : 9), y - (data.diff ? 9 : 0), Math.min(300, isLeft ? x - 85 : width - x - 15));
  });
}

function watchScatter() {
  const canvas = scatterCanvas();
  const nearest = (/** @type {MouseEvent} */ event) => {
    const distance = (/** @type {{x: number, y: number}} */ point) => Math.hypot(point.x - event.offsetX, point.y - event.offsetY);
    return points.filter((point) => distance(point) < 12).sort((a, b) => distance(a) - distance(b))[0];
  };
  canvas.onmousemove = (event) => tip(nearest(event)?.text() ?? "", event.clientX, event.clientY);
  canvas.onmouseleave = canvas.onblur = () => tip("");
  canvas.onclick = (event) => nearest(event) && selectFunction(nearest(event).name);
  canvas.onkeydown = (event) => {
    const step = { ArrowLeft: 1, ArrowRight: -1, Enter: 0 }[event.key];
    if (step === undefined || !points.length) return;
    event.preventDefault();
    pointCursor = Math.max(0, Math.min(points.length - 1, pointCursor + step));
    const [point, corner] = [points[pointCursor], canvas.getBoundingClientRect()];
    if (step) tip(point.text(), corner.left + point.x, corner.top + point.y);
    else selectFunction(point.name);
  };
}
