// For the benchmark. `stall` does as stall.c does, and `churn` has new code compiled for ever.
const gaps = new Float64Array(100000);
let count = 0;

function watch(depth) {
  if (depth > 1) return watch(depth - 1);
  count = 0;
  for (let last = performance.now(), end = last + 1000, now; (now = performance.now()) < end; last = now) {
    if (now - last >= 0.002 && now - last <= 0.1) gaps[count++] = now - last;
  }
}

if (process.argv[2] === "stall") {
  watch(16);
  watch(16);
  console.log(1e6 * gaps.subarray(0, count).sort()[count > 9999 ? count - 9000 : Math.floor(count / 10)]);
} else {
  for (let n = 0; ; n++) {
    eval(`(function f${n % 1000}(x) { for (let i = 0; i < 2e7; i++) x = (x * 31 + ${n}) % 1000003; return x; })`)(1);
  }
}
