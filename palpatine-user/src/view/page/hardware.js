// Top-down bars and the roofline, for the run and for each phase.

/** @type {[string, string, string, string[]][]} Each category's metric, name, colour and children. */
const SLOTS = [
  ["retiring", "retiring", "#009e73", ["light_operations", "heavy_operations"]],
  ["bad_speculation", "bad speculation", "#cc79a7", ["branch_mispredicts", "machine_clears"]],
  ["frontend_bound", "frontend bound", "#56b4e9", ["fetch_latency", "fetch_bandwidth"]],
  ["backend_bound", "backend bound", "#e69f00", ["memory_bound", "core_bound"]],
];

/** @param {string} metric @returns {{id: number, name: string, metrics: Record<string, number>}[]} The run and the selected phases that have it. */
function having(metric) {
  const phases = data.phases.filter((phase) => data.phases.length > 1 && [String(phase.id), ""].includes(setting("phase"))).slice(0, 16);
  return [{ id: 0, name: "whole run", metrics: data.summary.metrics }, ...phases].filter(({ metrics }) => metric in metrics);
}

function drawTopDown() {
  const bars = having("retiring").flatMap(({ id, name, metrics }) => {
    const parts = SLOTS.map(([key, title, colour, children]) => {
      const piece = element("span", metrics[key] > 0.06 ? percent(metrics[key]) : "");
      [piece.style.width, piece.style.background] = [`${100 * (metrics[key] ?? 0)}%`, colour];
      piece.title = [`${title}: ${percent(metrics[key])}`, ...children.filter((child) => child in metrics).map((child) => `  ${child.replace("_", " ")}: ${percent(metrics[child])}`)].join("\n");
      return piece;
    });
    return [element("div", id ? `${id}  ${name}` : name), element("div.bar", ...parts)];
  });
  const legend = element("p.hint", ...SLOTS.flatMap(([, title, colour]) => [swatch(colour), `${title}\u2003`]));
  const lack = remark("Record with `--count topdown` to see where the pipeline's slots go. It needs a hardware PMU.");
  part("#topdown").replaceChildren(element("h2", "Top-down"), ...(bars.length ? [...bars, legend] : [lack]));
}

function drawRoofline() {
  const marks = having("arithmetic_intensity").filter(({ metrics }) => metrics.gflops > 0);
  const { gflops, bandwidth } = data.ceilings;
  const canvas = document.createElement("canvas");
  const lack = marks.length ? "Give the ceilings with `--peak-gflops` and `--peak-bandwidth`; `palpatine doctor --roofline` measures them." : "Record with `--count roofline` to count FLOPs and memory traffic. It needs a hardware PMU.";
  part("#roofline").replaceChildren(element("h2", "Roofline"), ...(marks.length ? [canvas] : []), element("p.hint", marks.length && gflops && bandwidth ? "" : lack));
  if (!marks.length) return;
  const { pen, width } = surface(canvas, 300);
  const ridge = gflops && bandwidth ? gflops / bandwidth : 0;
  const [xs, ys] = ["arithmetic_intensity", "gflops"].map((key) => marks.map(({ metrics }) => metrics[key]));
  const place = logAxes(pen, width, 300, [{ title: "FLOPs a byte", values: [...xs, ridge * 3] }, { title: "GFLOP/s", values: [...ys, gflops ?? 0] }]);
  /** @type {[number, number][]} */
  const labelled = [];
  if (gflops && bandwidth) {
    const least = Math.max(Math.min(...xs, ridge) / 3, Math.min(...ys) / 3 / bandwidth);
    [pen.strokeStyle, pen.fillStyle, pen.lineWidth] = [ink("ink"), ink("soft"), 1.5];
    pen.beginPath();
    pen.moveTo(...place(least, least * bandwidth));
    pen.lineTo(...place(ridge, gflops));
    pen.lineTo(width - 10, place(ridge, gflops)[1]);
    pen.stroke();
    pen.textAlign = "right";
    pen.fillText(`${amount(bandwidth)} GB/s, ${amount(gflops)} GFLOP/s`, width - 12, place(ridge, gflops)[1] - 9);
    pen.textAlign = "left";
  }
  marks.forEach(({ id, name }, at) => {
    const [x, y] = place(xs[at], ys[at]);
    pen.fillStyle = id ? phaseColour(id) : ink("ink");
    pen.beginPath();
    pen.arc(x, y, 5.5, 0, 7);
    pen.fill();
    pen.fillStyle = ink("ink");
    let row = y;
    while (labelled.some(([left, top]) => Math.abs(left - x) < 100 && Math.abs(top - row) < 13)) row += 13;
    labelled.push([x, row]);
    label(pen, id ? `${id} ${name}` : name, x + 9, row, width - x - 12);
  });
  canvas.role = "img";
  canvas.ariaLabel = marks.map(({ name }, at) => `${name}: ${amount(ys[at])} GFLOP/s at ${amount(xs[at])} FLOPs a byte`).join("; ");
}
