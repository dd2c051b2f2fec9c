// Top-down bars, for the run and for each phase. They need a PMU's counts.

/**
 * A phase, or else the whole run or the selection, which have the id 0.
 * @typedef {{id: number, name: string, metrics: Record<string, number>}} Subject
 */

/** The four uses of a pipeline's slots, each with the metrics of the level below it. */
const SLOT_CATEGORIES = [
  { metric: "retiring", colour: COLOURS.green, parts: ["light_operations", "heavy_operations"] },
  {
    metric: "bad_speculation",
    colour: COLOURS.purple,
    parts: ["branch_mispredicts", "machine_clears"],
  },
  { metric: "frontend_bound", colour: COLOURS.sky, parts: ["fetch_latency", "fetch_bandwidth"] },
  { metric: "backend_bound", colour: COLOURS.orange, parts: ["memory_bound", "core_bound"] },
];
/** A smaller part of a bar has no room for its percentage. */
const SMALLEST_LABELLED_SHARE = 0.06;
const MOST_SUBJECT_PHASES = 16;

const TOP_DOWN_ADVICE =
  "Record with `--count topdown` to see where the pipeline's slots go. It needs a hardware PMU.";

/**
 * Those that have a metric, of the whole run and the selection, or all phases if nothing is selected.
 * @param {string} metric
 * @param {Shown} shown
 * @returns {Subject[]}
 */
function subjectsWith(metric, shown) {
  // A single phase would only repeat the whole run.
  let parts = data.phases.length > 1 ? data.phases.map((phase) => ({ ...phase, name: phase.display_name })) : [];
  if (setting("phase")) parts = parts.filter(isSelectedPhase);
  /** @type {Subject[]} */
  const subjects = [{ id: 0, name: "whole run", metrics: data.summary.metrics }];
  if (shown.isOfSelection && (selectedTime() || setting("lane"))) {
    subjects.push({ id: 0, name: selectionName(), metrics: shown.figures.summary.metrics });
  } else {
    subjects.push(...parts.slice(0, MOST_SUBJECT_PHASES));
  }
  return subjects.filter(({ metrics }) => metric in metrics);
}

/** @param {string} metric */
function slotTitle(metric) {
  return metric.replace("_", " ");
}

/**
 * A bar with a part for each category. A part's tooltip has the level below, if that was counted.
 * @param {Record<string, number>} metrics
 */
function topDownBar(metrics) {
  /** @param {string} metric */
  const describe = (metric) => `${slotTitle(metric)}: ${percent(metrics[metric])}`;
  const bar = element("div.bar");
  for (const { metric, colour, parts } of SLOT_CATEGORIES) {
    const share = metrics[metric] ?? 0;
    const piece = element("span", share > SMALLEST_LABELLED_SHARE ? percent(share) : "");
    piece.style.width = `${100 * share}%`;
    piece.style.background = colour;
    const details = parts.filter((name) => name in metrics).map((name) => `  ${describe(name)}`);
    piece.title = [describe(metric), ...details].join("\n");
    bar.append(piece);
  }
  return bar;
}

/** @param {Shown} shown */
function drawTopDown(shown) {
  const section = part("#topdown");
  const subjects = subjectsWith("retiring", shown);
  section.replaceChildren(element("h2", "Top-down"));
  if (!subjects.length) {
    section.append(remark(TOP_DOWN_ADVICE));
    return;
  }
  for (const { id, name, metrics } of subjects) {
    section.append(element("div", id ? `${id}  ${name}` : name), topDownBar(metrics));
  }
  const legend = element("p.hint");
  for (const { metric, colour } of SLOT_CATEGORIES) {
    legend.append(swatch(colour), `${slotTitle(metric)}\u2003`);
  }
  section.append(legend);
}
