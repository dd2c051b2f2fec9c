// The time steps of the program's outer loops.

/**
 * The slowest steps of the main loop, each with a button that selects its time.
 * @param {Steps} steps
 */
function slowStepLines({ slowest }) {
  return slowest.map(({ step, start_s: start, duration_s: length, cause }) => {
    const select = () => change({ time: spanValue({ from: start, to: start + length }) });
    const text = ` took ${duration(length)}${cause ? `: ${cause}` : ""}.`;
    return element("div.finding", button(`Step ${step.toLocaleString("en")}`, select), text);
  });
}

function drawSteps() {
  const all = data.iterations ?? [];
  const section = part("#steps");
  section.hidden = !all.length;
  if (!all.length) return;
  const titles = ["steps", "median", "95th percentile", "at the start", "at the end"];
  const header = [...titles.map((title) => element("th", title)), element("th.name", "loop")];
  const rows = all.map((steps) => {
    const lengths = [steps.median_s, steps.p95_s, steps.first_s, steps.last_s].map(duration);
    const name = button(writtenName(steps.function), () => selectFunction(steps.function), `steps ${steps.function}`);
    const growth = steps.growing ? element("span.soft", ` gets slower in ${writtenName(steps.growing)}`) : "";
    const cells = [steps.count.toLocaleString("en"), ...lengths].map((text) => element("td", text));
    return element("tr", ...cells, element("td.name", name, growth));
  });
  const title = element("h2", "Time steps", element("small", `Of ${wholeName()}.`));
  section.replaceChildren(title, table(header, rows), ...slowStepLines(all[0]));
}
