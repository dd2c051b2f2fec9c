<?php
// Does what its argument names for a second or so.
function visited() {
    for ($x = $i = 0; $i < 20000; $i++) $x = ($x * 31 + $i) % 1000003;
}

function nap() {
    usleep(400000);
}

function save() {
    $file = fopen("data", "w");
    for ($i = 0; $i < 100; $i++) fwrite($file, str_repeat("x", 65536));
}

function hoard() {
    return str_repeat("x", 100 << 20);
}

function main($what) {
    if ($what === "native") {
        for ($end = microtime(true) + 1; microtime(true) < $end; ) visit("visited");
    } else {
        nap();
        save();
        $GLOBALS["kept"] = hoard();
    }
}

main($argv[1]);
