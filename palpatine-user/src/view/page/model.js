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
 * @property {[from: number, to: number][]} gaps
 * @property {string[]} lanes
 * @property {string[]} laneKeys Empty for the lane that all other threads share.
 * @property {string[][]} lanePlaces By lane and event.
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
 * @property {string} view
 * @property {Query} query
 * @property {Record<string, string[]>} labels
 * @property {boolean} isLive
 * @property {string | null} error
 */

/** @typedef {{title: string, titles: string[], areNames: boolean[], rows: string[][]}} Grid */

/**
 * What takes an analysis. A comparison has no loops and no tables.
 * @typedef {object} Figures
 * @property {Summary} summary
 * @property {Finding[]} findings
 * @property {Loop[]} [loops]
 * @property {Grid[]} [tables]
 * @property {Record<string, Record<string, Record<string, number>>>} [instructions] By function, address and event.
 */

/**
 * The iterations of an outer loop.
 * @typedef {object} Steps
 * @property {string} function
 * @property {number} count
 * @property {number} median_s
 * @property {number} p95_s
 * @property {number} first_s
 * @property {number} last_s
 * @property {string | null} growing
 * @property {{step: number, start_s: number, duration_s: number, cause: string}[]} slowest
 */

/** @typedef {{isLive: boolean, isFleet: boolean, canReload: boolean, isComparison: boolean}} Server */

/**
 * @typedef {object} Data
 * @property {Grid[]} [tables]
 * @property {string[]} [warnings]
 * @property {Record<string, Figures>} [parts] By `phase NUMBER` or `lane KEY`.
 * @property {Steps[]} [iterations]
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

/** @type {Server | null} Null in a file. */
let server = null;

/** @type {Data} It is there from `start` on. */
let data;

/** @type {Detail} What is drawn: `data.detail`, or a finer one that a server has sent for a shorter time. */
let detail;

/** What the times in the address count from. A growing source's time 0 depends on what is loaded. */
function timeOrigin() {
  return server?.isLive ? (data.summary.start_unix_s ?? 0) : 0;
}

/**
 * Whether a function stands for a program, whose stacks are below it.
 * @param {Tree} tree
 * @param {number} owner
 */
function isProgram(tree, owner) {
  return tree.libraries[owner] === "[program]";
}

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
