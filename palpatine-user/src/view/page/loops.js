// The table of hot loops.

/** @type {[title: string, figure: keyof Loop, text: (value: number) => string][]} */
const LOOP_COLUMNS = [
  ["trips", "trip_count", (trips) => trips.toLocaleString("en")],
  ["stride", "stride_bytes", (bytes) => `${bytes.toLocaleString("en")} B`],
  ["footprint", "footprint_bytes", (bytes) => `${amount(bytes)}B`],
  ["GFLOP/s", "gflops", (rate) => amount(rate)],
  ["GB/s", "gb_per_s", (rate) => amount(rate)],
];

/**
 * Where a loop is, as in `dgemm.c:31`, or else its function.
 * @param {Loop} loop
 */
function loopPlace(loop) {
  return loop.file && loop.line ? `${fileName(loop.file)}:${loop.line}` : loop.function;
}

/**
 * Draws the loops with the columns that any of them has.
 * @param {Shown} shown
 */
function drawLoops(shown) {
  const loops = shown.figures.loops ?? [];
  const columns = LOOP_COLUMNS.filter(([, figure]) => loops.some((loop) => figure in loop));
  const section = part("#loops");
  section.hidden = !columns.length;
  const header = [
    element("th", "share"),
    ...columns.map(([title]) => element("th", title)),
    element("th.word", "limit"),
    element("th.word", "loop"),
    element("th.name", "function"),
  ];
  const rows = loops.map((loop, index) => {
    const figures = columns.map(([, figure, text]) => {
      return element("td", figure in loop ? text(Number(loop[figure])) : "–");
    });
    const title = writtenName(loop.function);
    const name = button(title, () => selectFunction(loop.function), `loop ${index}`);
    return element(
      "tr",
      element("td", percent(loop.share)),
      ...figures,
      element("td.word", loop.limit?.replaceAll("_", " ") ?? "–"),
      element("td.word", loop.line ? loopPlace(loop) : ""),
      element("td.name", name),
    );
  });
  const scope = `${shown.scope} Rates are those of one thread, measured in ${wholeName()}.`;
  fillScoped(section, "Hot loops", { ...shown, scope }, element("div.scroll", table(header, rows)));
}
