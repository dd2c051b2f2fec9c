// Wires the controls up, and draws every view when a setting changes. No view keeps a selection of
// its own: each changes the settings, and all are drawn anew from those.

const NO_SERVER_ADVICE =
  "The server doesn't answer. Reload the page, or start `palpatine serve` again.";

/** The `window` setting that `detail` was loaded for. */
let loadedWindow = "";

/** Replaces `detail` with that of the `window` setting. */
async function loadDetail() {
  const wanted = setting("window");
  const span = spanSetting("window");
  let loaded = data.detail;
  if (span) {
    try {
      const response = await fetch(`detail?from=${span.from}&to=${span.to}${VIEW_PARAMETER}`);
      loaded = await response.json();
    } catch {
      showTip(NO_SERVER_ADVICE, 20, 40);
      return;
    }
  }
  // The user may have chosen another window while this one was on its way.
  if (wanted === setting("window")) {
    detail = loaded;
    loadedWindow = wanted;
  }
}

function isDarkTheme() {
  if (setting("theme")) return setting("theme") === "dark";
  return matchMedia("(prefers-color-scheme: dark)").matches;
}

/** Makes the controls agree with the settings, which a link or the Back button may have changed. */
function syncControls() {
  document.documentElement.dataset.theme = isDarkTheme() ? "dark" : "light";
  find("#event", HTMLSelectElement).selectedIndex = chosenEvent();
  // The first option is the inclusive cost, which is event -1.
  find("#other", HTMLSelectElement).selectedIndex = otherEvent() + 1;
  find("#invert", HTMLInputElement).checked = Boolean(setting("invert"));
  find("#search", HTMLInputElement).value = setting("search");
}

async function render() {
  if (data.isServed && setting("window") !== loadedWindow) await loadDetail();
  // Drawing replaces the buttons, so the focus has to be handed on to the same one's successor.
  const focused = document.activeElement;
  const focusedKey = focused instanceof HTMLElement ? focused.dataset.key : undefined;

  syncControls();
  drawSelection();
  drawFlame();
  drawFunctions();
  drawScatter();
  if (!data.diff) {
    drawTimeline();
    drawPhases();
    drawTopDown();
    drawRoofline();
  }
  // The inspector makes its buttons at once, and only its instructions wait for a server.
  const inspectorDrawn = drawInspector();
  if (focusedKey) {
    const buttons = [...document.querySelectorAll("button")];
    buttons.find(({ dataset }) => dataset.key === focusedKey)?.focus({ preventScroll: true });
  }
  await inspectorDrawn;
}

function setUpControls() {
  const eventOptions = () => data.events.map(({ name }) => new Option(name, name));
  const events = find("#event", HTMLSelectElement);
  events.append(...eventOptions());
  events.onchange = () => change({ event: events.value });
  part("#event-label").hidden = data.events.length < 2;

  const others = find("#other", HTMLSelectElement);
  others.append(new Option("inclusive cost", "inclusive"), ...eventOptions());
  others.onchange = () => change({ other: others.value });

  const search = find("#search", HTMLInputElement);
  search.oninput = () => change({ search: search.value }, { isUndoable: false });
  part("#invert").onchange = () => toggle("invert", "1");
  part("#theme").onclick = () => {
    const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    change({ theme }, { isUndoable: false });
  };
}

/**
 * Escape clears the selection, and `/` goes to the search field unless it is being typed as text.
 * @param {KeyboardEvent} event
 */
function onPageKey(event) {
  const { key, target } = event;
  const isTyping = target instanceof HTMLInputElement && ["search", "text"].includes(target.type);
  if (key === "Escape") {
    change({ phase: "", lane: "", time: "", function: "", search: "", zoom: "" });
  } else if (key === "/" && !isTyping) {
    event.preventDefault();
    part("#search").focus();
  }
}

function start() {
  // A comparison has neither times nor counters.
  for (const section of ["#timeline", "#topdown", "#roofline"]) {
    part(section).hidden = Boolean(data.diff);
  }
  setUpControls();
  setUpPicker();
  setUpTimeline();
  setUpFlame();
  setUpScatter();
  window.onkeydown = onPageKey;
  window.onhashchange = render;
  window.onresize = render;
  drawSummary();
  drawLoops();
  void render();
}

start();
