// Spends a second in generated code, below a native callback.
function inner(n) {
  let sum = 0;
  for (let i = 0; i < n; i++) sum += Math.sqrt(i);
  return sum;
}

function outer() {
  let sum = 0;
  while (process.cpuUsage().user < 1e6) sum += inner(1e6);
  return sum;
}

setTimeout(outer);
