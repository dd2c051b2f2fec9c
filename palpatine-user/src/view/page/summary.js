// The header, the figures and findings, and the table of phases.

/** @type {Record<string, string>} */
const HEADLINE_METRICS = { cpus_utilized: "CPUs utilized", ipc: "IPC", gflops: "GFLOP/s", branch_mpki: "branch MPKI", cache_mpki: "cache MPKI" };

/** @param {string} name */
function selectFunction(name) {
  toggle("function", name);
  if (setting("function")) part("#function").scrollIntoView({ block: "nearest" });
}

/** @param {Change} row */
function changeText(row) {
  return row.improvement === null ? "new" : `${row.improvement > 0 ? "−" : "+"}${percent(Math.abs(row.improvement))}`;
}

function drawSummary() {
  const { target, duration_s: seconds, samples, lost, complete_stacks: complete, notes, metrics, counters } = data.summary;
  document.title = `${target} · palpatine`;
  part("#title").textContent = target;
  const facts = [seconds && amount(seconds * 1e9, true), samples && `${samples.toLocaleString("en")} samples, ${lost} lost`, complete && `${percent(complete)} complete stacks`];
  part("#facts").textContent = facts.filter(Boolean).join(" · ");

  const figures = [
    ...Object.entries(HEADLINE_METRICS).filter(([key]) => key in metrics).map(([key, name]) => [name, amount(metrics[key])]),
    ...Object.entries(counters).slice(0, 6).map(([name, value]) => [name, amount(value, name.includes("-clock"))]),
  ];
  if (data.diff) {
    const { total } = data.diff;
    const { name, isTime } = data.events[0];
    figures.push([`${name} before`, amount(total.before, isTime)], ["after", amount(total.after, isTime)], [total.significant ? "change" : "change, within sampling noise", changeText(total)]);
  }
  const findings = data.findings.map((finding) => {
    const name = finding.function;
    const line = finding.line ? `, ${finding.file?.split("/").pop()}:${finding.line}` : "";
    const place = name ? [" in ", button(name, () => selectFunction(name), `finding ${name}`), line] : [];
    const evidence = prose(finding.evidence);
    const remedy = prose(finding.remedy);
    return element("div.finding", element("b", finding.title), ...place, element("p.soft", ...evidence, "."), element("p", "Try: ", ...remedy, `. It saves at most ${percent(finding.max_saving)} of the time.`));
  });
  const boxes = element("div.figures", ...figures.map(([name, value]) => element("div.soft", name, element("b", value))));
  boxes.querySelectorAll("b").forEach((figure) => (figure.style.color = "var(--ink)"));
  part("#summary").replaceChildren(boxes, ...findings, ...notes.map((note) => element("p.hint", `Note: ${note}.`)));
  part("#summary").hidden = !figures.length && !findings.length && !notes.length;
}

function drawSelection() {
  const [time, zoomed] = [timeSetting("time"), timeSetting("window")];
  const span = (/** @type {[number, number]} */ [from, to]) => `${Number(from.toPrecision(5))} to ${Number(to.toPrecision(5))} s`;
  /** @type {[Key, string | undefined | null][]} */
  const chips = [
    ["phase", data.phases.find((phase) => String(phase.id) === setting("phase"))?.name],
    ["window", zoomed && span(zoomed)],
    ["time", time && span(time)],
    ["lane", setting("lane")],
    ["function", setting("function")],
  ];
  const buttons = chips.filter(([, text]) => text).map(([key, text]) => button(`✕ ${text}`, () => change({ [key]: "", zoom: "" })));
  if (time && data.isServed) buttons.push(button("Load this time in detail", () => change({ window: setting("time"), time: "" })));
  part("#selection").replaceChildren(...buttons);
}

function drawPhases() {
  const shown = Object.keys(HEADLINE_METRICS).filter((key) => data.phases.some((phase) => key in phase.metrics));
  const hasGroups = detail.bands.length > 1;
  const largest = [...data.phases].sort((a, b) => b.duration_s - a.duration_s).slice(0, 200);
  const rows = largest.map((phase) => {
    const [top] = phase.top_functions;
    const name = button(`${phase.id}  ${hasGroups ? `${phase.group}: ` : ""}${phase.name}`, () => toggle("phase", String(phase.id)));
    const figures = [percent(phase.share), amount(phase.duration_s * 1e9, true), String(phase.visits), ...shown.map((key) => (key in phase.metrics ? amount(phase.metrics[key]) : "–"))];
    const mostly = element("td.name", top ? `${Math.round(100 * top.share)}%  ${top.name}` : "");
    return element(setting("phase") === String(phase.id) ? "tr.chosen" : "tr", element("td.name", swatch(phaseColour(phase.id)), name), ...figures.map((text) => element("td", text)), mostly);
  });
  const titles = ["share", "time", "visits", ...shown.map((key) => HEADLINE_METRICS[key])].map((title) => element("th", title));
  const cycles = data.cycles.slice(0, 3).map((cycle) => element("p.hint", `Phases ${cycle.phases.join(" → ")} repeat ${cycle.repeats} times, every ${amount(cycle.period_s * 1e9, true)}.`));
  const list = element("div.scroll", table([element("th.name", "phase"), ...titles, element("th.name", "mostly")], rows));
  list.style.maxHeight = "190px";
  const scrolled = part("#phases").firstElementChild?.scrollTop ?? 0;
  const untimed = remark("This source has no times. `palpatine record` and `perf stat -I` keep them.");
  part("#phases").replaceChildren(...(detail.span ? [list, ...cycles] : [untimed]));
  list.scrollTop = scrolled;
}
