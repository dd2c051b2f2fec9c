// The figures that take an analysis, for what is selected. A server makes them for any selection, and a
// file has those of single phases and threads. Each section says which it shows.

/**
 * @typedef {object} Shown
 * @property {Figures} figures
 * @property {boolean} isOfSelection Whether a selection narrows them.
 * @property {boolean} isStale Whether those of the selection are on their way.
 * @property {string} scope What they are of, as a sentence.
 */

/** @type {{key: string, figures?: Figures, error?: unknown} | null} The last that the server was asked for. */
let askedFigures = null;

/** @returns {Figures | undefined} Those that a file has for the selection. */
function embeddedFigures() {
  const [only, ...others] = choiceParameters();
  return only && !others.length ? data.parts?.[only.join(" ")] : undefined;
}

/**
 * The figures to show. If the server has to be asked first, the page is drawn again when it has answered.
 * @returns {Shown}
 */
function shownFigures() {
  const parameters = choiceParameters();
  const whole = { figures: data, isOfSelection: false, isStale: false };
  if (!parameters.length) return { ...whole, scope: `Of ${wholeName()}.` };
  const key = queryText(parameters);
  if (data.isServed && askedFigures?.key !== key) void askForFigures(key, parameters);
  const figures = data.isServed ? askedFigures?.figures : embeddedFigures();
  if (figures) return { figures, isOfSelection: true, isStale: false, scope: `Of ${selectionName()}.` };

  const scope = `Of ${wholeName()}, not of the selection.`;
  if (!data.isServed) return { ...whole, scope: `${scope} A served page has them for any.` };
  if (askedFigures?.error) return { ...whole, scope: `${scope} ${sentence(askedFigures.error)}` };
  return { ...whole, isStale: true, scope: `${scope} Loading…` };
}

/**
 * @param {string} key
 * @param {Query} parameters
 */
async function askForFigures(key, parameters) {
  askedFigures = { key };
  const answer = await ask("figures", parameters).then((figures) => ({ figures }), (error) => ({ error }));
  if (askedFigures?.key !== key) return;
  askedFigures = { key, ...answer };
  keepingFocus(drawFigures);
}

/**
 * Fills a section with some of the figures, under a title that says what they are of.
 * @param {HTMLElement} section
 * @param {string} title
 * @param {Shown} shown
 * @param {...HTMLElement} contents
 */
function fillScoped(section, title, shown, ...contents) {
  section.classList.toggle("stale", shown.isStale);
  refill(section, element("h2", title, element("small.scope", ...prose(shown.scope))), ...contents);
}

/**
 * A table that the server has laid out. A cell that starts with a function's name selects that.
 * @param {Grid} grid
 * @param {Map<string, string>} functions By the name that is shown.
 */
function gridTable({ title, titles, areNames, rows }, functions) {
  /**
   * @param {string} text
   * @param {number} column
   */
  const cell = (text, column) => {
    if (!areNames[column]) return element("td", text);
    const name = functions.get(text) ?? functions.get(text.replace(/(, | \()[^ ]+:\d+\)?$/, ""));
    return element("td.name", name ? button(text, () => selectFunction(name), `${title} ${text}`) : text);
  };
  const header = titles.map((text, column) => element(areNames[column] ? "th.name" : "th", text));
  const made = table(header, rows.map((row) => element("tr", ...row.map(cell))));
  for (const name of made.querySelectorAll("th")) if (name.matches(".name")) name.style.width = "35%";
  return made;
}

/** @param {Shown} shown */
function drawTables(shown) {
  const grids = shown.figures.tables ?? [];
  const functions = new Map(grids.length ? detail.tree.names.slice(1).map((name) => [writtenName(name), name]) : []);
  const sections = grids.map((grid) => {
    const section = element("section");
    fillScoped(section, grid.title, shown, element("div.scroll", gridTable(grid, functions)));
    return section;
  });
  part("#tables").replaceChildren(...sections);
}

function drawFigures() {
  const shown = shownFigures();
  drawSummary(shown);
  drawLoops(shown);
  drawTables(shown);
  if (data.diff) return;
  drawTopDown(shown);
  drawRoofline(shown);
}
