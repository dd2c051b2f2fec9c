// The header, and the headline figures and findings.

/** @type {Record<string, string>} The titles of the metrics that are shown as figures. */
const HEADLINE_METRICS = {
  cpus_utilized: "CPUs utilized",
  ipc: "IPC",
  gflops: "GFLOP/s",
  branch_mpki: "branch MPKI",
  cache_mpki: "cache MPKI",
};
const MOST_COUNTERS = 6;
const MOST_FINDINGS = 5;

/** Draws what no selection changes. */
function drawHeader() {
  const { target } = data.summary;
  document.title = `${target} · palpatine`;
  part("#title").textContent = target;
  part("#facts").textContent = runFacts(data.summary).join(" · ");
}

/** @param {Shown} shown */
function drawSummary(shown) {
  const { summary } = shown.figures;
  const figures = runFigures(summary);
  if (shown.isOfSelection) figures.unshift(figure("time", duration(summary.duration_s ?? 0)));
  const findings = shown.figures.findings.slice(0, MOST_FINDINGS).map(findingBox);
  // A growing source's first note is its time, in the server's zone. The picker has that in the reader's.
  const notes = data.summary.notes.slice(server?.isLive && !data.diff ? 1 : 0);
  const hints = [...notes, ...(data.warnings ?? [])].map((note) => remark(`Note: ${withoutFlags(note)}.`));
  const scoped = data.diff ? { ...shown, scope: "" } : shown;
  fillScoped(part("#summary"), "Summary", scoped, element("div.figures", ...figures), ...findings, ...hints);
  part("#summary").hidden = !figures.length && !findings.length && !hints.length;
}

/**
 * A note without the advice that only a reader with the command line could follow.
 * @param {string} note
 */
function withoutFlags(note) {
  const [first, ...advice] = note.split("; ");
  return [first, ...advice.filter((clause) => !/--(from|to|where|phase|max-stacks)\b/.test(clause))].join("; ");
}

/**
 * The source's length and its samples' quality, as far as it knows them.
 * @param {Summary} summary
 */
function runFacts({ duration_s: seconds, samples, lost, complete_stacks: complete }) {
  const facts = [];
  if (seconds) facts.push(duration(seconds));
  if (samples) facts.push(`${samples.toLocaleString("en")} samples, ${lost?.toLocaleString("en")} lost`);
  if (complete) facts.push(`${percent(complete)} complete stacks`);
  return facts;
}

/**
 * The large figures: metrics and counters, or the totals of a comparison.
 * @param {Summary} summary
 */
function runFigures({ metrics, counters, peak_rss_bytes: peak }) {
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
