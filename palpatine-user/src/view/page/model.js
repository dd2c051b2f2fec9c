// The page's data. The Rust types beside this file produce it, and document each field.

/**
 * A call tree as parallel lists. Node 0 is the root, and a parent comes before its children.
 * @typedef {object} Tree
 * @property {string[]} names By function.
 * @property {string[]} libraries By function.
 * @property {string[]} languages By function. Empty for native code.
 * @property {number[]} parents By node.
 * @property {number[]} owners Each node's function.
 */

/**
 * The samples' weights, as parallel lists with one place for each entry.
 * @typedef {Record<"bin" | "phase" | "lane" | "node" | "event" | "weight", number[]>} Cube
 */

/** @typedef {{name: string, stays: [from: number, to: number, phase: number][]}} Band */
/** @typedef {{name: string, values: (number | null)[]}} Curve */

/**
 * The samples and the curves of a span of time.
 * @typedef {object} Detail
 * @property {[from: number, to: number] | null} span Null if the source has no times.
 * @property {number} bins How many values each curve has.
 * @property {number} coarseness How many of the curves' bins make one of the cube's.
 * @property {Band[]} bands
 * @property {Curve[]} curves
 * @property {string[]} lanes
 * @property {Tree} tree
 * @property {Cube} cube
 */

/**
 * @typedef {object} Summary
 * @property {string} target
 * @property {number | null} [start_unix_s]
 * @property {number} [duration_s]
 * @property {number} [samples]
 * @property {number} [lost]
 * @property {number | null} [complete_stacks]
 * @property {number} [peak_rss_bytes]
 * @property {string[]} notes
 * @property {Record<string, number>} metrics
 * @property {Record<string, number>} counters
 */

/**
 * @typedef {object} Phase
 * @property {number} id
 * @property {string} name
 * @property {string} display_name
 * @property {string} group
 * @property {number} share
 * @property {number} duration_s
 * @property {number} visits
 * @property {Record<string, number>} metrics
 * @property {{name: string, share: number}[]} top_functions
 */

/**
 * @typedef {object} Finding
 * @property {string} title
 * @property {string | null} function
 * @property {string | null} file
 * @property {number | null} line
 * @property {string} evidence
 * @property {string} remedy
 * @property {{low: number, high: number}} [expected_speedup]
 * @property {number} max_saving
 */

/**
 * @typedef {object} Instruction
 * @property {string} address In hexadecimal.
 * @property {string} text
 * @property {string | null} file
 * @property {number | null} line
 * @property {string} [source] The text of that line.
 * @property {string} [access] How the address of a load or a store moves.
 * @property {number} [stride_bytes]
 * @property {string} [object]
 * @property {Record<string, number>} self By event.
 */

/**
 * @typedef {object} AnnotatedFunction
 * @property {Record<string, number>} self By event.
 * @property {{first: string, last: string}[]} loops The addresses of their instructions.
 * @property {Instruction[]} instructions
 */

/**
 * A hot loop. What wasn't measured is left out.
 * @typedef {object} Loop
 * @property {string} function
 * @property {string} [file]
 * @property {number} [line]
 * @property {number} share
 * @property {string} [limit]
 * @property {number} [trip_count]
 * @property {number} [stride_bytes]
 * @property {number} [footprint_bytes]
 * @property {number} [gflops]
 * @property {number} [gb_per_s]
 */

/**
 * One row of a comparison.
 * @typedef {object} Change
 * @property {string} name
 * @property {number} before
 * @property {number} after
 * @property {number | null} improvement Null if it had no cost before.
 * @property {boolean} significant
 */

/** @typedef {[key: string, value: string][]} Query */

/**
 * @typedef {object} Picker
 * @property {number} view
 * @property {Query} query
 * @property {Record<string, string[]>} labels
 * @property {boolean} isLive
 * @property {string | null} error
 */

/**
 * @typedef {object} Data
 * @property {Summary} summary
 * @property {Loop[]} [loops] Not on the page of a comparison.
 * @property {{gflops: number, cache: number, memory: number}} [core] One core's ceilings.
 * @property {Finding[]} findings
 * @property {Phase[]} phases
 * @property {{phases: number[], period_s: number, repeats: number}[]} cycles
 * @property {Record<string, string>} written The names that authors wrote, where those differ.
 * @property {{name: string, unit: string}[]} events
 * @property {{gflops?: number | null, bandwidth?: number | null}} ceilings
 * @property {Record<string, {functions: AnnotatedFunction[]}>} annotated By name.
 * @property {boolean} isServed
 * @property {Picker} [picker] Only if the server can load other selections.
 * @property {{total: Change, rows: Change[]}} [diff] Only on the page of a comparison.
 * @property {Detail} detail
 */

/** The node of the empty stack, in every tree. */
const ROOT = 0;
/** In a comparison, the cube's phase for the samples of the first source. */
const BEFORE = 1;
/** In a comparison, the cube's phase for the samples of the second source. */
const AFTER = 2;

/** @type {Data} */
const data = JSON.parse(part("#data").textContent ?? "");

/** What is drawn: `data.detail`, or a finer one that a server has sent for a shorter time. */
let detail = data.detail;

/** @returns {Span} The time that is drawn. It is empty if the source has no times. */
function drawnSpan() {
  const [from, to] = detail.span ?? [0, 0];
  return { from, to };
}

/**
 * When one of the cube's bins starts, in seconds.
 * @param {number} bin
 */
function binStart(bin) {
  const { from, to } = drawnSpan();
  return from + (to - from) * Math.min(1, (bin * detail.coarseness) / detail.bins);
}

/**
 * The name of a node's function.
 * @param {Tree} tree
 * @param {number} node
 */
function nodeName(tree, node) {
  return tree.names[tree.owners[node]];
}

/**
 * A function's name as its author wrote it.
 * @param {string} name
 */
function writtenName(name) {
  return Object.hasOwn(data.written, name) ? data.written[name] : name;
}

/** The names of the functions whose change is beyond sampling noise, if this is a comparison. */
function changedFunctions() {
  if (!data.diff) return null;
  return new Set(data.diff.rows.filter((row) => row.significant).map((row) => row.name));
}
