<?php
// Spends three quarters of its time in `three` and the rest in `one`, until it is killed.
namespace Work;

class Split {
    function three($x, $n) {
        for ($i = 0; $i < $n; $i++) $x = ($x * 31 + $i) % 1000003; // hot in three
        return $x;
    }

    function round($x) {
        $n = mt_rand(5000, 15000); // A fixed length could keep step with the samples.
        $y = $this->three($x, 3 * $n); // calls three
        return one($y, $n); // calls one
    }
}

function one($x, $n) {
    for ($i = 0; $i < $n; $i++) $x = ($x * 31 + $i) % 1000003; // hot in one
    return $x;
}

touch("ready");
// As a server's request, it ends.
for ($left = PHP_SAPI === "cli" ? PHP_INT_MAX : 20; $left > 0; $left--) {
    array_map(fn($x) => (new Split)->round($x), [1]);
}
