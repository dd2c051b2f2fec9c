// What a served page asks its server for: more of its view, and the same view with newer data.

/** The milliseconds between two looks for new data, unless a look takes a good part of that. */
const FOLLOW_PAUSE = 10_000;
const NO_SERVER = "palpatine's server doesn't answer";

/**
 * The answer of a route. It throws an error whose message is for the user.
 * @param {string} address
 */
async function request(address) {
  const response = await fetch(address).catch(() => null);
  if (!response) throw new Error(NO_SERVER);
  if (!response.ok) throw new Error((await response.text()).trim());
  return response;
}

/**
 * The JSON of a route, for this page's view.
 * @param {string} route
 * @param {Query} [parameters]
 */
async function ask(route, parameters = []) {
  const view = queryText(data.picker?.query ?? []);
  return (await request(`${route}?${queryText([...parameters, ["view", view]])}`)).json();
}

/**
 * An error's message as a sentence.
 * @param {unknown} error
 */
function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return `${/^palpatine/.test(text) ? text[0] : text[0]?.toUpperCase()}${text.slice(1)}.`;
}

/** Counts the seconds until the page's data has come. */
function showProgress() {
  const started = Date.now();
  const timer = setInterval(() => {
    const progress = part("#progress");
    if (!progress.textContent) return clearInterval(timer);
    const source = server?.isFleet ? "ClickHouse" : "the data";
    progress.textContent = `Waiting for ${source}: ${Math.round((Date.now() - started) / 1000)} s`;
  }, 1000);
  // The page has ended without its data.
  addEventListener("load", () => part("#progress").textContent && showRefusal(NO_SERVER));
}

/** @param {unknown} error Why there is nothing to show, or nothing new. */
function showRefusal(error) {
  part("#progress").textContent = "";
  part("#refusal").replaceChildren(...prose(error ? sentence(error) : ""));
}

/** Loads the page again every few seconds while it follows new data, and draws what it has. */
async function follow() {
  const started = Date.now();
  const wanted = location.search;
  if (isFollowing() && !document.hidden && !isDraggingOverview()) {
    try {
      const html = await (await request(`./${wanted}`)).text();
      const page = new DOMParser().parseFromString(html, "text/html");
      const piece = (/** @type {string} */ id) => JSON.parse(page.getElementById(id)?.textContent ?? "null");
      if (location.search === wanted && !isDraggingOverview()) showNewer(piece("overview-data"), piece("data"));
    } catch (error) {
      if (location.search === wanted) showNewer(null, { picker: { error } });
    }
  }
  // A long time changes little in a few seconds, and takes the longest to load.
  const bin = overview ? 1000 * (overview.edges[1] - overview.edges[0]) : 0;
  setTimeout(follow, Math.max(FOLLOW_PAUSE, bin / 2, 4 * (Date.now() - started)));
}

/**
 * @param {Overview | null} newOverview
 * @param {any} newData As the page embeds it.
 */
function showNewer(newOverview, newData) {
  const error = newData ? newData.picker.error : NO_SERVER;
  if (!error) {
    showOverview(newOverview);
    showData(newData);
  } else {
    const reason = error instanceof Error ? error.message : error;
    showRefusal(data ? `${reason}. The page stays at its last data until there is new` : reason);
  }
}
