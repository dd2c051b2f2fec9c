// Spends three quarters of its time in `three` and the rest in `one`, until it is killed.
const { writeFileSync } = require("node:fs");
const { Worker, isMainThread } = require("node:worker_threads");

function three(x, n) {
  for (let i = 0; i < n; i++) x = (x * 31 + i) % 1000003; // hot in three
  return x;
}

function one(x, n) {
  for (let i = 0; i < n; i++) x = (x * 31 + i) % 1000003; // hot in one
  return x;
}

function round(x) {
  const n = 500 + (x % 1000); // A fixed length could keep step with the samples.
  const y = three(x, 3 * n); // calls three
  return one(y, n); // calls one
}

function main() {
  let x = 1;
  for (const warm = Date.now() + 300; Date.now() < warm; ) x = round(x);
  writeFileSync("ready", "");
  while (x >= 0) x = round(x);
}

if (isMainThread && process.argv[2] === "worker") new Worker(__filename);
else main();
