// The moments at which a service's cost moved, as `palpatine changes` finds them.

/**
 * @typedef {object} Move
 * @property {number} time_s
 * @property {string} service
 * @property {string | null} function
 * @property {number} before
 * @property {number} after
 * @property {Record<string, string>} labels
 * @property {{start_s: number, end_s: number}} window_before
 * @property {{start_s: number, end_s: number}} window_after
 * @property {string} description
 */

const MOST_CHANGES = 12;

/** @type {{answer?: {changes: Move[], passing: Move[], start_unix_s: number}, error?: unknown}} */
let moves = {};

async function askForChanges() {
  const asked = data;
  const answered = await ask("changes").then((answer) => ({ answer }), (error) => ({ error }));
  if (data !== asked) return;
  moves = answered;
  drawChanges();
  drawOverview();
}

/**
 * The query for a service on one side of a change.
 * @param {Move} move
 * @param {"window_before" | "window_after"} side
 */
function windowQuery(move, side) {
  const zero = moves.answer?.start_unix_s ?? 0;
  const time = timePairs({ from: zero + move[side].start_s, to: zero + move[side].end_s });
  /** @type {Query} */
  const host = move.labels.host ? [["host", move.labels.host]] : [];
  return withPairs(pinnedQuery(), [...time, ["service", move.service], ...host]);
}

/** The changes that are listed, the costliest first. `address` compares their two sides. */
function changeMarks() {
  const { changes = [], start_unix_s: zero = 0 } = moves.answer ?? {};
  return changes.slice(0, MOST_CHANGES).map((move) => ({
    move,
    time: zero + move.time_s,
    text: `${dateText(zero + move.time_s)}, ${move.service}\n${move.description.replaceAll("`", "")}.`,
    address: comparisonAddress(windowQuery(move, "window_before"), windowQuery(move, "window_after"), { function: "" }),
  }));
}

function drawChanges() {
  const section = part("#changes");
  section.hidden = !server?.isLive || Boolean(data.diff);
  if (section.hidden) return;
  const lines = changeMarks().map(({ move, time, address }, index) => {
    const isRise = move.after > move.before;
    const search = move.function ? writtenName(move.function) : "";
    const side = windowQuery(move, move.after ? "window_after" : "window_before");
    const flame = link(addressOf(side, { search, time: "", window: "", phase: "", lane: "", zoom: "" }), "Flame graph");
    return element(
      "div.change",
      element(isRise ? "b.rise" : "b", `${index + 1}  ${move.service}`),
      element("span.soft", ` ${dateText(time)} `),
      element("p", ...prose(move.description), ". ", flame, " · ", link(address, "Before and after")),
    );
  });
  const { answer, error } = moves;
  const hints = [];
  if (!answer) hints.push(error ? sentence(error) : "Looking…");
  else if (!lines.length) hints.push("No service's cost has moved.");
  if (answer && answer.changes.length > lines.length) hints.push(`There are ${answer.changes.length - lines.length} smaller ones.`);
  if (answer?.passing.length) hints.push(`Daily, recurring or brief steps that are left out: ${answer.passing.length}.`);
  const title = element("h2", "Changes", element("small", "The costliest first, of the whole time."));
  refill(section, title, element("div.scroll", ...lines, remark(hints.join(" "))));
}
