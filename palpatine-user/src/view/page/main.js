// Wires the controls up, and draws every view when the selection changes.

let loadedWindow = "";

async function loadDetail() {
  const [wanted, span] = [setting("window"), timeSetting("window")];
  try {
    const loaded = span ? await (await fetch(`detail?from=${span[0]}&to=${span[1]}${viewQuery}`)).json() : data.detail;
    if (wanted === setting("window")) [detail, loadedWindow] = [loaded, wanted];
  } catch {
    tip("The server doesn't answer. Reload the page, or start `palpatine serve` again.", 20, 40);
  }
}

async function render() {
  if (data.isServed && setting("window") !== loadedWindow) await loadDetail();
  const isDark = setting("theme") ? setting("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  const focus = document.activeElement instanceof HTMLElement ? document.activeElement.dataset.key : undefined;
  find("#event", HTMLSelectElement).selectedIndex = chosenEvent();
  find("#other", HTMLSelectElement).selectedIndex = otherEvent() + 1;
  find("#invert", HTMLInputElement).checked = Boolean(setting("invert"));
  find("#search", HTMLInputElement).value = setting("search");
  const views = [drawSelection, drawFlame, drawFunctions, drawScatter, ...(data.diff ? [] : [drawTimeline, drawPhases, drawTopDown, drawRoofline])];
  views.forEach((draw) => draw());
  const drawn = drawFunction();
  if (focus) [...document.querySelectorAll("button")].find((own) => own.dataset.key === focus)?.focus({ preventScroll: true });
  await drawn;
}

function start() {
  const [events, others, search] = [find("#event", HTMLSelectElement), find("#other", HTMLSelectElement), find("#search", HTMLInputElement)];
  events.append(...data.events.map(({ name }) => new Option(name, name)));
  others.append(new Option("inclusive cost", "inclusive"), ...data.events.map(({ name }) => new Option(name, name)));
  part("#event-label").hidden = data.events.length < 2;
  ["#timeline", "#topdown", "#roofline"].forEach((section) => (part(section).hidden = Boolean(data.diff)));
  events.onchange = () => change({ event: events.value });
  others.onchange = () => change({ other: others.value });
  search.oninput = () => change({ search: search.value }, false);
  part("#invert").onchange = () => toggle("invert", "1");
  part("#theme").onclick = () => change({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" }, false);
  onkeydown = (event) => {
    if (event.key === "Escape") change({ phase: "", lane: "", time: "", function: "", search: "", zoom: "" });
    if (event.key === "/" && !(event.target instanceof HTMLInputElement && ["search", "text"].includes(event.target.type))) {
      event.preventDefault();
      search.focus();
    }
  };
  onhashchange = onresize = render;
  [drawPicker, drawSummary, watchTimeline, watchFlame, watchScatter, render].forEach((step) => step());
}

start();
