/* Steps of 50 µs, which are too short to count. Every hundredth calls `rebuild`, whose loop has one
   long iteration, and so comes round at a pace that could pass for that of the steps. */
#include "burn.h"

#define LAST(ms) for (double until = clock_ms(CLOCK_MONOTONIC) + (ms); clock_ms(CLOCK_MONOTONIC) < until;) SPIN(1000)

static volatile int lists = 1;

KEEP void force(void) { LAST(0.05); }
KEEP void build_list(void) { LAST(3); }

KEEP void rebuild(void) {
    for (int list = 0; list < lists; list++) build_list();
}

int main(void) {
    for (int step = 0; step < 20000; step++) {
        if (step % 100 == 0) rebuild();
        force();
    }
    return 0;
}
