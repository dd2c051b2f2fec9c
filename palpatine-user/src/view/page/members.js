// A store's or a fleet's rankings by label, and the members that are unlike their peers.

/**
 * @typedef {object} Outlier
 * @property {string} service
 * @property {string} label
 * @property {string} name
 * @property {string | null} function
 * @property {number} value That function's share, or else the whole cost.
 * @property {number} median
 */

/**
 * @typedef {object} Members
 * @property {number} whole
 * @property {Record<string, {rows: [name: string, cost: number][], more: number}>} rankings
 * @property {Outlier[]} outliers
 */

/** @type {{answer?: Members, error?: unknown}} Empty until the server has answered. */
let members = {};

async function askForMembers() {
  const asked = data;
  const answered = await ask("members").then((answer) => ({ answer }), (error) => ({ error }));
  if (data !== asked) return;
  members = answered;
  keepingFocus(drawMembers);
}

/** @param {number} cost */
function firstEventRate(cost) {
  return rateText(cost, { event: data.events[0].name, unit: data.events[0].unit });
}

/** @param {Outlier} outlier */
function outlierLine({ service, label, name, function: odd, value, median }) {
  const ofService = withPairs(pinnedQuery(), [["service", service]]);
  const alone = withPairs(ofService, [[label, name]]);
  const text = odd
    ? [`spends ${percent(value)} in `, element("code", writtenName(odd)), `, and its peers ${percent(median)}. `]
    : [`takes ${firstEventRate(value)}, and its peers ${firstEventRate(median)}. `];
  const title = link(addressOf(alone, { search: odd ? writtenName(odd) : "" }), `${label} ${name}`);
  const compare = link(comparisonAddress(ofService, alone, { scale: "total" }), "Compare with all");
  return element("div.change", title, ` of ${service} `, ...text, compare);
}

/**
 * @param {Members} answer
 * @param {string} label
 */
function rankingTable({ whole, rankings }, label) {
  const { rows, more } = rankings[label];
  /** @param {string} value */
  const only = (value) => withPairs(pinnedQuery(), [[label, value]]);
  const [[costliest]] = rows;
  const lines = rows.map(([value, cost]) => {
    const cell = element("td.name", link(narrowedAddress([[label, value]]), value));
    paintShare(cell, cost / whole);
    const compare = link(comparisonAddress(only(costliest), only(value), { scale: "total" }), "compare");
    compare.title = `Compare with ${costliest}`;
    const cells = [element("td", percent(cost / whole)), element("td", firstEventRate(cost)), cell];
    return element("tr", ...cells, element("td", value === costliest ? "" : compare));
  });
  return element("div.scroll", table([], lines), element("p.hint", more ? `${more.toLocaleString("en")} more.` : ""));
}

function drawMembers() {
  const section = part("#members");
  section.hidden = !server?.isLive || Boolean(data.diff);
  if (section.hidden) return;
  const { answer, error } = members;
  const labels = Object.keys(answer?.rankings ?? {});
  if (!answer || !labels.length) {
    const text = answer ? "There are no samples." : "Loading…";
    section.replaceChildren(element("h2", "Ranking"), remark(error ? sentence(error) : text));
    return;
  }
  const differs = (/** @type {string} */ label) => answer.rankings[label]?.rows.length > 1;
  const usual = ["service", "host", "process", "phase"].find(differs) ?? "service";
  const label = [setting("rank"), usual].find((name) => labels.includes(name)) ?? labels[0];
  const chooser = menu("rank", "Label", labels.map((name) => new Option(name, name, false, name === label)));
  chooser.dataset.key = "rank";
  chooser.onchange = () => change({ rank: chooser.value });
  const unlike = answer.outliers.length
    ? [element("h3", "Unlike their peers"), element("div.scroll.outliers", ...answer.outliers.map(outlierLine))]
    : [];
  const scope = element("small", `In ${data.events[0].name}, of the whole time.`);
  refill(section, element("h2", "Ranking by", chooser, scope), rankingTable(answer, label), ...unlike);
}
