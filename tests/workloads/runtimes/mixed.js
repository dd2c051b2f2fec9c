// Does what its argument names for a second or so.
const { openSync, writeSync } = require("node:fs");

let sink = 1;

function visited() {
  for (let i = 0; i < 20000; i++) sink = (sink * 31 + i) % 1000003;
}

function nap() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400);
}

function save() {
  const file = openSync("data", "w");
  for (let i = 0; i < 100; i++) writeSync(file, Buffer.alloc(65536));
}

function hoard() {
  return Buffer.alloc(100 << 20, 1);
}

function main() {
  if (process.argv[2] === "native") {
    const addon = { exports: {} };
    process.dlopen(addon, "./visit.so");
    for (const end = Date.now() + 1000; Date.now() < end; ) [0].forEach(() => addon.exports(visited));
  } else {
    nap();
    save();
    globalThis.kept = hoard();
    setTimeout(() => {}, 50);
  }
}

main();
