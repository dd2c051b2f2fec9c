// Wires the controls up, and draws every view when the address changes. No view keeps a selection of
// its own. `mod.rs` calls the three functions at the end, as the pieces of the page arrive.

/** The `window` setting that `detail` was loaded for. */
let loadedWindow = "";
/** @type {unknown} Why that failed, if it did. */
let detailError = null;

/** Replaces `detail` with that of the `window` setting. Without that, the coarse one is narrowed to it. */
async function loadDetail() {
  const wanted = setting("window");
  const span = spanSetting("window");
  let loaded = data.detail;
  let failure = null;
  try {
    if (span) loaded = await ask("detail", [["from", String(span.from)], ["to", String(span.to)]]);
  } catch (error) {
    failure = error;
  }
  // The user may have chosen another window while this one was on its way.
  if (wanted !== setting("window")) return;
  detail = loaded;
  detailError = failure;
  loadedWindow = wanted;
}

function applyTheme() {
  const isDark = setting("theme") ? setting("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
}

/** Makes the controls agree with the settings, which a link or the Back button may have changed. */
function syncControls() {
  find("#event", HTMLSelectElement).selectedIndex = chosenEvent();
  // The first option is the inclusive cost, which is event -1.
  find("#other", HTMLSelectElement).selectedIndex = otherEvent() + 1;
  find("#invert", HTMLInputElement).checked = Boolean(setting("invert"));
  find("#search", HTMLInputElement).value = setting("search");
}

async function render() {
  applyTheme();
  if (!data) return drawOverview();
  if (data.isServed && setting("window") !== loadedWindow) await loadDetail();
  pinAddress();
  keepingFocus(() => {
    syncControls();
    drawPicker();
    showOverview(overview);
    drawChanges();
    drawMembers();
    drawSelection();
    drawFigures();
    drawFlames();
    drawFunctions();
    drawTree();
    drawScatter();
    if (!data.diff) {
      drawTimeline();
      drawPhases();
    }
    // The inspector makes its buttons at once, and only its instructions wait for a server.
    void drawInspector();
  });
}

/** Back and Forward may lead to a query for which other data has to be loaded. */
function onAddressChange() {
  if (server && !loadedQueries.includes(queryText(addressQuery()))) location.reload();
  else void render();
}

function setUpControls() {
  const events = find("#event", HTMLSelectElement);
  events.onchange = () => change({ event: events.value });
  const others = find("#other", HTMLSelectElement);
  others.onchange = () => change({ other: others.value });
  const search = find("#search", HTMLInputElement);
  search.oninput = () => change({ search: search.value }, { step: "search" });
  part("#invert").onchange = () => change({ invert: setting("invert") ? "" : "1", zoom: "", open: "" });
  part("#theme").onclick = () => {
    const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    history.replaceState(history.state, "", fragmentWith({ theme }));
    void render();
  };
  window.onkeydown = onPageKey;
  window.onpopstate = onAddressChange;
  window.onresize = render;
}

/**
 * Escape clears what has the focus: a field, the function's panel, or else the whole selection.
 * `/` goes to the search field unless it is being typed as text.
 * @param {KeyboardEvent} event
 */
function onPageKey(event) {
  const { key, target } = event;
  const isTyping = target instanceof HTMLInputElement && target.type !== "checkbox";
  if (!data) return;
  if (key === "Escape" && target === part("#search")) {
    event.preventDefault();
    if (setting("search")) change({ search: "" });
  } else if (key === "Escape" && target instanceof Node && part("#function").contains(target)) {
    closeInspector();
  } else if (key === "Escape" && !isTyping) {
    change({ phase: "", lane: "", time: "", function: "", search: "", zoom: "" });
  } else if (key === "/" && !isTyping) {
    event.preventDefault();
    part("#search").focus();
  }
}

/**
 * Draws the page for its first data, or for newer data.
 * @param {Data} loaded
 */
function showData(loaded) {
  data = loaded;
  detail = data.detail;
  askedFigures = null;
  loadedQueries = [queryText(addressQuery()), queryText(pinnedQuery())];
  showRefusal("");
  part("main").classList.remove("waiting");
  // A comparison has neither times nor counters.
  for (const section of ["#timeline", "#topdown", "#roofline"]) part(section).hidden = Boolean(data.diff);
  for (const section of ["#before", "#after"]) part(section).hidden = !data.diff;

  const eventOptions = () => data.events.map(({ name }) => new Option(name, name));
  part("#event").replaceChildren(...eventOptions());
  part("#other").replaceChildren(new Option("inclusive cost", "inclusive"), ...eventOptions());
  part("#event-label").hidden = data.events.length < 2;
  setUpFlames();
  drawHeader();
  drawSteps();
  void render();
  if (server?.isLive && !data.diff) {
    void askForMembers();
    void askForChanges();
  }
}

function startServed() {
  server = embedded("#server-data");
  loadedQueries = [queryText(addressQuery())];
  drawPicker();
  showProgress();
}

function startOverview() {
  showOverview(embedded("#overview-data"));
}

function start() {
  const loaded = embedded("#data");
  if (loaded.picker?.error) showRefusal(loaded.picker.error);
  else showData(loaded);
  if (server?.isLive) setTimeout(follow, FOLLOW_PAUSE);
}

applyTheme();
setUpControls();
setUpOverview();
setUpTimeline();
setUpScatter();
