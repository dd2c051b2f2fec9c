// Finds and makes elements. Names come from the profiled program, so they only ever become text
// nodes, and nothing is parsed as HTML.

/**
 * The element of the template that matches a selector. It throws if that is missing.
 * @template {HTMLElement} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * An element of the template whose exact type doesn't matter.
 * @param {string} selector
 */
function part(selector) {
  return find(selector, HTMLElement);
}

/**
 * A new element.
 * @param {string} tag A tag and its classes, as in `td.name`.
 * @param {...(Node | string)} children
 */
function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

/**
 * The nodes for a text in which backquotes mark code, as they do in palpatine's messages.
 * @param {string} text
 */
function prose(text) {
  return text.split("`").map((piece, index) => (index % 2 ? element("code", piece) : piece));
}

/**
 * A muted paragraph, which mostly says what to record to fill an empty view.
 * @param {string} text
 */
function remark(text) {
  return element("p.hint", ...prose(text));
}

/**
 * A button whose tooltip repeats its text, since a long name is cut off.
 * @param {string} text
 * @param {() => void} onClick
 * @param {string} [key] Identifies it across redraws, so that it keeps the keyboard's focus.
 */
function button(text, onClick, key = text) {
  const made = element("button", text);
  made.title = text;
  made.dataset.key = key;
  made.onclick = onClick;
  return made;
}

/**
 * A link to another page of the server.
 * @param {string} address
 * @param {...(Node | string)} children
 */
function link(address, ...children) {
  const made = document.createElement("a");
  made.href = address;
  made.append(...children);
  return made;
}

/**
 * The data in one of the elements that follow the scripts.
 * @param {string} selector
 */
function embedded(selector) {
  return JSON.parse(part(selector).textContent ?? "");
}

/**
 * Replaces a section's contents. Its lists stay where they were scrolled to.
 * @param {HTMLElement} section
 * @param {...(Node | string)} children
 */
function refill(section, ...children) {
  const offsets = [...section.querySelectorAll(".scroll")].map((list) => list.scrollTop);
  section.replaceChildren(...children);
  for (const [index, list] of section.querySelectorAll(".scroll").entries()) list.scrollTop = offsets[index] ?? 0;
}

/**
 * A small square of colour, for a legend.
 * @param {string} colour
 */
function swatch(colour) {
  const made = element("span.swatch");
  made.style.background = colour;
  return made;
}

/**
 * Paints a bar behind a cell's text.
 * @param {HTMLElement} cell
 * @param {number} share Of the cell's width.
 */
function paintShare(cell, share) {
  cell.style.background = `linear-gradient(to right, var(--wash) ${100 * share}%, transparent 0)`;
}

/**
 * @param {HTMLElement[]} titles The cells of the header.
 * @param {HTMLElement[]} rows
 */
function table(titles, rows) {
  return element("table", element("thead", element("tr", ...titles)), element("tbody", ...rows));
}

/**
 * Shows the tooltip below and to the right of a point of the window, or wherever else it fits.
 * @param {string} text An empty text hides it.
 * @param {number} x
 * @param {number} y
 */
function showTip(text, x, y) {
  const tip = part("#tip");
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = `${Math.max(4, Math.min(x + 14, innerWidth - tip.offsetWidth - 20))}px`;
  const fitsBelow = y + 18 + tip.offsetHeight <= innerHeight;
  tip.style.top = `${fitsBelow ? y + 18 : y - tip.offsetHeight - 10}px`;
}

function hideTip() {
  showTip("", 0, 0);
}

/**
 * @param {string} id
 * @param {string} label What a screen reader calls it.
 * @param {string} type
 */
function field(id, label, type) {
  return Object.assign(document.createElement("input"), { id, type, ariaLabel: label, required: true });
}

/**
 * @param {string} id
 * @param {string} label
 * @param {HTMLOptionElement[]} options
 */
function menu(id, label, options) {
  const made = Object.assign(document.createElement("select"), { id, ariaLabel: label });
  made.append(...options);
  return made;
}

/**
 * @param {string} id
 * @param {() => void} onSubmit
 * @param {...(Node | string)} children
 */
function form(id, onSubmit, ...children) {
  const made = element("form", ...children);
  made.id = id;
  made.onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return made;
}

/** @param {string} key */
function elementWithKey(key) {
  const controls = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-key]"));
  return [...controls].find(({ dataset }) => dataset.key === key);
}

/**
 * Drawing replaces the controls, so the focus has to be handed on to the same one's successor.
 * @param {() => void} draw
 */
function keepingFocus(draw) {
  const focused = document.activeElement;
  const key = focused instanceof HTMLElement ? focused.dataset.key : undefined;
  draw();
  if (key) elementWithKey(key)?.focus({ preventScroll: true });
}
