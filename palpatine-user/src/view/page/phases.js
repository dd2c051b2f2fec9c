// The table of phases.

/** The table has the longest phases. A published method can find thousands. */
const MOST_PHASES = 200;
const MOST_CYCLES = 3;

/** @param {number | undefined} id */
function togglePhase(id) {
  const phase = data.phases.find((known) => known.id === id);
  if (phase) change({ phase: isSelectedPhase(phase) ? "" : phaseKey(phase) });
}

/** @param {{id: number}} phase */
function isSelectedPhase({ id }) {
  return selectedPhase() === id;
}

function drawPhases() {
  const holder = part("#phases");
  if (!detail.span) {
    const advice = server?.isFleet
      ? "Phases and threads are shown for up to two hours. Drag in the chart at the top to choose those."
      : "This source has no times. `palpatine record` and `perf stat -I` keep them.";
    holder.replaceChildren(remark(advice));
    return;
  }
  const list = element("div.scroll", phaseTable());
  const cycles = data.cycles.slice(0, MOST_CYCLES).map(({ phases, repeats, period_s: period }) => {
    const text = `Phases ${phases.join(" → ")} repeat ${repeats} times, every ${duration(period)}.`;
    return element("p.hint", text);
  });
  refill(holder, list, ...cycles);
}

function phaseTable() {
  const isMeasured = (/** @type {string} */ name) => data.phases.some((p) => name in p.metrics);
  const metrics = Object.keys(HEADLINE_METRICS).filter(isMeasured);
  const titles = ["share", "time", "visits", ...metrics.map((name) => HEADLINE_METRICS[name])];
  const header = [
    element("th.name", `phase, of ${wholeName()}`),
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
  const title = button(name, () => togglePhase(phase.id));
  const figures = [percent(phase.share), duration(phase.duration_s), String(phase.visits)];
  for (const metric of metrics) {
    figures.push(metric in phase.metrics ? amount(phase.metrics[metric]) : "–");
  }
  const [hottest] = phase.top_functions;
  const mostly = hottest ? `${Math.round(100 * hottest.share)}%  ${writtenName(hottest.name)}` : "";
  return element(
    isSelectedPhase(phase) ? "tr.chosen" : "tr",
    element("td.name", element("div.branch", swatch(phaseColour(phase.id)), title)),
    ...figures.map((text) => element("td", text)),
    element("td.name", mostly),
  );
}
