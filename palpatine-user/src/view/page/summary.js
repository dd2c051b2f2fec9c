// The header, the figures and findings of the whole run, and the table of phases.

/** @type {Record<string, string>} The titles of the metrics that are shown as figures. */
const HEADLINE_METRICS = {
  cpus_utilized: "CPUs utilized",
  ipc: "IPC",
  gflops: "GFLOP/s",
  branch_mpki: "branch MPKI",
  cache_mpki: "cache MPKI",
};
const MOST_COUNTERS = 6;
/** The table has the longest phases. A published method can find thousands. */
const MOST_PHASES = 200;
const MOST_CYCLES = 3;
const MOST_FINDINGS = 5;

/** Draws what no selection changes. */
function drawSummary() {
  const { target, notes } = data.summary;
  document.title = `${target} · palpatine`;
  part("#title").textContent = target;
  part("#facts").textContent = runFacts().join(" · ");

  const figures = runFigures();
  const findings = data.findings.slice(0, MOST_FINDINGS).map(findingBox);
  const hints = notes.map((note) => element("p.hint", `Note: ${note}.`));
  part("#summary").replaceChildren(element("div.figures", ...figures), ...findings, ...hints);
  part("#summary").hidden = !figures.length && !findings.length && !notes.length;
}

/** The source's length and its samples' quality, as far as it knows them. */
function runFacts() {
  const { duration_s: seconds, samples, lost, complete_stacks: complete } = data.summary;
  const facts = [];
  if (seconds) facts.push(duration(seconds));
  if (samples) facts.push(`${samples.toLocaleString("en")} samples, ${lost} lost`);
  if (complete) facts.push(`${percent(complete)} complete stacks`);
  return facts;
}

/** The large figures: metrics and counters, or the totals of a comparison. */
function runFigures() {
  const { metrics, counters, peak_rss_bytes: peak } = data.summary;
  const figures = [];
  for (const [name, title] of Object.entries(HEADLINE_METRICS)) {
    if (name in metrics) figures.push(figure(title, amount(metrics[name])));
  }
  if (peak) figures.push(figure("peak RSS", amount(peak, "bytes")));
  for (const [name, value] of Object.entries(counters).slice(0, MOST_COUNTERS)) {
    figures.push(figure(name, amount(value, unitOfCounter(name))));
  }
  if (data.diff) {
    const { total } = data.diff;
    const { name, unit } = data.events[0];
    figures.push(
      figure(`${name} before`, amount(total.before, unit)),
      figure("after", amount(total.after, unit)),
      figure(total.significant ? "change" : "change, within sampling noise", changeText(total)),
    );
  }
  return figures;
}

/** @param {string} name */
function unitOfCounter(name) {
  if (/-clock|^run-delay$/.test(name)) return "nanoseconds";
  return name.startsWith("bytes-") ? "bytes" : "count";
}

/**
 * @param {string} title
 * @param {string} value
 */
function figure(title, value) {
  return element("div.soft", title, element("b", value));
}

/**
 * A change in cost, in which an improvement has a minus sign.
 * @param {Change} change
 */
function changeText({ improvement }) {
  if (improvement === null) return "new";
  return `${improvement > 0 ? "−" : "+"}${percent(Math.abs(improvement))}`;
}

/** @param {Finding} finding */
function findingBox(finding) {
  const box = element("div.finding", element("b", finding.title));
  const name = finding.function;
  if (name) {
    box.append(" in ", button(writtenName(name), () => selectFunction(name), `finding ${name}`));
    if (finding.line) box.append(`, ${fileName(finding.file)}:${finding.line}`);
  }
  box.append(
    element("p.soft", ...prose(finding.evidence), "."),
    element("p", finding.max_saving ? "Try: " : "Note: ", ...prose(finding.remedy), gainText(finding)),
  );
  return box;
}

/**
 * Ends the sentence of a finding's remedy, and says what that would bring.
 * @param {Finding} finding
 */
function gainText({ expected_speedup: expected, max_saving: saving }) {
  if (!expected) return saving ? `. It saves at most ${percent(saving)} of the time.` : ".";
  const digits = expected.high < 1.5 ? 2 : 1;
  const range = `${expected.low.toFixed(digits)} to ${expected.high.toFixed(digits)}`;
  return `. The whole run should get ${range} times as fast.`;
}

/** Shows each part of the selection as a button that clears it. */
function drawSelection() {
  /** @type {HTMLElement[]} */
  const buttons = [];
  /**
   * @param {keyof Settings} key
   * @param {string | undefined} text
   */
  const addButton = (key, text) => {
    if (text) buttons.push(button(`✕ ${text}`, () => change({ [key]: "", zoom: "" })));
  };
  addButton("phase", data.phases.find(isSelectedPhase)?.display_name);
  addButton("window", spanText(spanSetting("window")));
  addButton("time", spanText(spanSetting("time")));
  addButton("lane", setting("lane"));
  addButton("function", writtenName(setting("function")));
  if (data.isServed && spanSetting("time")) {
    const load = () => change({ window: setting("time"), time: "" });
    buttons.push(button("Load this time in detail", load));
  }
  part("#selection").replaceChildren(...buttons);
}

/** @param {Span | null} span */
function spanText(span) {
  return span ? `${significant(span.from, 5)} to ${significant(span.to, 5)} s` : "";
}

/** @param {{id: number}} phase */
function isSelectedPhase({ id }) {
  return setting("phase") === String(id);
}

function drawPhases() {
  const holder = part("#phases");
  if (!detail.span) {
    const advice = "This source has no times. `palpatine record` and `perf stat -I` keep them.";
    holder.replaceChildren(remark(advice));
    return;
  }
  const list = element("div.scroll", phaseTable());
  const cycles = data.cycles.slice(0, MOST_CYCLES).map(({ phases, repeats, period_s: period }) => {
    const text = `Phases ${phases.join(" → ")} repeat ${repeats} times, every ${duration(period)}.`;
    return element("p.hint", text);
  });
  // A click on a phase redraws the list, which must not jump back to its top.
  const scrolled = holder.firstElementChild?.scrollTop ?? 0;
  holder.replaceChildren(list, ...cycles);
  list.scrollTop = scrolled;
}

function phaseTable() {
  const isMeasured = (/** @type {string} */ name) => data.phases.some((p) => name in p.metrics);
  const metrics = Object.keys(HEADLINE_METRICS).filter(isMeasured);
  const titles = ["share", "time", "visits", ...metrics.map((name) => HEADLINE_METRICS[name])];
  const header = [
    element("th.name", "phase"),
    ...titles.map((title) => element("th", title)),
    element("th.name", "mostly"),
  ];
  const longestFirst = [...data.phases].sort((a, b) => b.duration_s - a.duration_s);
  const rows = longestFirst.slice(0, MOST_PHASES).map((phase) => phaseRow(phase, metrics));
  return table(header, rows);
}

/**
 * @param {Phase} phase
 * @param {string[]} metrics The names of those that have a column.
 */
function phaseRow(phase, metrics) {
  const group = detail.bands.length > 1 ? `${phase.group}: ` : "";
  const name = `${phase.id}  ${group}${phase.display_name}`;
  const title = button(name, () => toggle("phase", `${phase.id}`));
  const figures = [percent(phase.share), duration(phase.duration_s), String(phase.visits)];
  for (const metric of metrics) {
    figures.push(metric in phase.metrics ? amount(phase.metrics[metric]) : "–");
  }
  const [hottest] = phase.top_functions;
  const mostly = hottest ? `${Math.round(100 * hottest.share)}%  ${writtenName(hottest.name)}` : "";
  return element(
    isSelectedPhase(phase) ? "tr.chosen" : "tr",
    element("td.name", swatch(phaseColour(phase.id)), title),
    ...figures.map((text) => element("td", text)),
    element("td.name", mostly),
  );
}
