// Elements, canvases and figures. Names only ever become text nodes.

/** Okabe and Ito's colour-blind-safe palette. */
const PALETTE = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00", "#0072b2", "#999999"];

/** @param {number} id @returns {string} Later rounds of the palette are paler. */
function phaseColour(id) {
  return PALETTE[(id - 1) % PALETTE.length] + ["", "77", "bb"][Math.floor((id - 1) / PALETTE.length) % 3];
}

/** @template {HTMLElement} T @param {string} selector @param {new () => T} type @returns {T} */
function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} selector */
function part(selector) {
  return find(selector, HTMLElement);
}

/** @param {string} tag A tag and its classes, as in `td.name`. @param {...(Node | string)} children */
function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

/** Text in which backquotes mark code. @param {string} text */
function prose(text) {
  return text.split("`").map((piece, at) => (at % 2 ? element("code", piece) : piece));
}

/** @param {string} text */
function remark(text) {
  return element("p.hint", ...prose(text));
}

/** @param {string} text @param {() => void} act @param {string} [key] Keeps the focus on it when it is redrawn. */
function button(text, act, key = text) {
  const made = element("button", text);
  made.title = text;
  made.dataset.key = key;
  made.onclick = act;
  return made;
}

/** @param {string} colour */
function swatch(colour) {
  const made = element("span.swatch");
  made.style.background = colour;
  return made;
}

/** @param {HTMLElement[]} titles @param {HTMLElement[]} rows */
function table(titles, rows) {
  return element("table", element("thead", element("tr", ...titles)), element("tbody", ...rows));
}

/** @param {string} name A colour of the theme. */
function ink(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Sizes a canvas for the screen, and clears it. @param {HTMLCanvasElement} canvas @param {number} height */
function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth;
  const scale = Math.min(devicePixelRatio, 16000 / height);
  [canvas.width, canvas.height] = [width * scale, height * scale];
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(scale, scale);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width };
}

/** Writes as much as fits. @param {CanvasRenderingContext2D} pen @param {string} text @param {number} x @param {number} y @param {number} room */
function label(pen, text, x, y, room) {
  let shown = text.slice(0, Math.ceil(room / 3));
  if (shown !== text || pen.measureText(text).width > room) {
    shown = text.slice(0, Math.max(0, Math.floor((shown.length * room) / pen.measureText(shown).width) - 2));
    shown = shown.length > 1 ? `${shown}…` : "";
  }
  pen.fillText(shown, x, y);
}

/** @param {string} text Empty to hide it. @param {number} [x] @param {number} [y] */
function tip(text, x = 0, y = 0) {
  const box = part("#tip");
  box.hidden = !text;
  box.textContent = text;
  box.style.left = `${Math.max(4, Math.min(x + 14, innerWidth - box.offsetWidth - 20))}px`;
  box.style.top = `${y + 18 + box.offsetHeight > innerHeight ? y - box.offsetHeight - 10 : y + 18}px`;
}

/** @param {number} value @param {boolean} [isTime] Whether it is in nanoseconds. */
function amount(value, isTime = false) {
  /** @type {[number, string][]} */
  const units = isTime
    ? [[3600e9, " h"], [1e9, " s"], [1e6, " ms"], [1e3, " µs"], [1, " ns"]]
    : [[1e12, " T"], [1e9, " G"], [1e6, " M"], [1e3, " k"], [1, ""]];
  const [scale, unit] = units.find(([least]) => Math.abs(value) >= least) ?? units[units.length - 1];
  return value === 0 ? "0" : `${Number((value / scale).toPrecision(3))}${unit}`;
}

/** @param {number} share */
function percent(share) {
  return `${(share > 0.999 && share < 1 ? 99.9 : 100 * (share || 0)).toFixed(1)}%`;
}

/**
 * Draws logarithmic axes around some values, and returns where a point goes.
 * @param {CanvasRenderingContext2D} pen @param {number} width @param {number} height
 * @param {{title: string, values: number[], isTime?: boolean}[]} axes The horizontal one first.
 * @returns {(x: number, y: number) => [number, number]}
 */
function logAxes(pen, width, height, axes) {
  const [toX, toY] = axes.map(({ values }, axis) => {
    const positive = values.filter((value) => value > 0);
    const high = Math.log10(positive.reduce((a, b) => Math.max(a, b), positive[0] ?? 1)) + 0.25;
    const low = Math.max(Math.log10(positive.reduce((a, b) => Math.min(a, b), positive[0] ?? 1)) - 0.5, high - 7);
    const [from, to] = axis ? [height - 40, 8] : [70, width - 10];
    const place = (/** @type {number} */ value) => from + ((to - from) * (Math.max(Math.log10(value), low) - low)) / (high - low);
    for (let power = Math.ceil(low); power <= high; power++) {
      const at = place(10 ** power);
      pen.fillStyle = ink("line");
      if (axis) pen.fillRect(70, at, width - 80, 1);
      else pen.fillRect(at, 8, 1, height - 48);
      pen.fillStyle = ink("soft");
      pen.textAlign = axis ? "right" : "center";
      pen.fillText(amount(10 ** power, axes[axis].isTime), axis ? 64 : at, axis ? at : height - 28);
    }
    return place;
  });
  pen.fillStyle = ink("soft");
  pen.textAlign = "center";
  pen.fillText(axes[0].title, width / 2 + 30, height - 9);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText(axes[1].title, 16 - height / 2, 8);
  pen.restore();
  pen.textAlign = "left";
  return (x, y) => [toX(x), toY(y)];
}
