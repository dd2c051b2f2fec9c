<?php
// For the benchmark. `stall` does as stall.c does, and `churn` has new code compiled for ever.
function watch($depth) {
    if ($depth > 1) return watch($depth - 1);
    $gaps = [];
    for ($last = hrtime(true), $end = $last + 1e9; ($now = hrtime(true)) < $end; $last = $now) {
        if ($now - $last >= 2000 && $now - $last <= 100000) $gaps[] = $now - $last;
    }
    sort($gaps);
    return $gaps;
}

if ($argv[1] === "stall") {
    watch(22);
    $gaps = watch(22);
    echo $gaps[count($gaps) > 9999 ? count($gaps) - 9000 : intdiv(count($gaps), 10)], "\n";
} else {
    for ($n = 0; ; $n++) eval("for (\$x = \$i = 0; \$i < 2e7; \$i++) \$x = (\$x * 31 + $n) % 1000003;");
}
