// Dates as text. They are in the browser's zone, and say so.

/** The seconds between an axis's ticks that a clock makes round. */
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/**
 * A time as a `datetime-local` field holds it, which names no zone.
 * @param {number} unixSeconds
 */
function localTime(unixSeconds) {
  const time = new Date(unixSeconds * 1000);
  const shifted = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, "2026-01-01T00:00:00".length);
}

/**
 * The zone's name at a time, as in `GMT+1`.
 * @param {number} unixSeconds
 */
function zoneName(unixSeconds) {
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(unixSeconds * 1000);
  return parts.find(({ type }) => type === "timeZoneName")?.value ?? "";
}

/**
 * As in `2026-03-01 14:30:12 GMT+1`.
 * @param {number} unixSeconds
 */
function dateText(unixSeconds) {
  return `${localTime(unixSeconds).replace("T", " ")} ${zoneName(unixSeconds)}`;
}

/**
 * A time as an address has it.
 * @param {number} unixSeconds
 */
function addressTime(unixSeconds) {
  return new Date(Math.round(unixSeconds) * 1000).toISOString().replace(".000", "");
}

/**
 * Round times between two, each with its text.
 * @param {Span} span In seconds since 1970.
 * @param {number} most
 * @returns {{time: number, text: string}[]}
 */
function clockTicks({ from, to }, most) {
  const shortest = (to - from) / most;
  const step = CLOCK_STEPS.find((size) => size >= shortest) ?? Math.ceil(shortest / 86400) * 86400;
  const offset = new Date(from * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time < to; time += step) {
    const [date, clock] = localTime(time).split("T");
    const text = step >= 86400 || clock === "00:00:00" ? date : clock.slice(0, step < 60 ? 8 : 5);
    ticks.push({ time, text });
  }
  return ticks;
}
