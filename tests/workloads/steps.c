/* steps SHAPE COUNT MS: a main loop of COUNT steps that take MS milliseconds of wall time each.

   even        nothing else
   drift       `force` grows, so that the last step takes three times as long as the first
   checkpoint  every 25th step also runs `checkpoint`, for five times as long
   solver      each step has 8 iterations of `relax`
   watchful    the program holds all its debug registers, and fails if it can't have them
   none        no main loop, but three stages of COUNT * MS together */
#include "burn.h"

#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

/* Wall time, so that a step's length is known however busy the machine is. */
#define LAST(ms) for (double until = clock_ms(CLOCK_MONOTONIC) + (ms); clock_ms(CLOCK_MONOTONIC) < until;) SPIN(4000)

KEEP void setup(double ms) { LAST(ms); }
KEEP void force(double ms) { LAST(ms); }
KEEP void integrate(double ms) { LAST(ms); }
KEEP void checkpoint(double ms) { LAST(ms); }
KEEP void relax(double ms) { LAST(ms); }

KEEP void solve(int iterations, double ms) {
    for (int i = 0; i < iterations; i++) relax(ms / iterations);
}

KEEP void step(char shape, int number, int count, double ms) {
    if (shape == 's') solve(8, ms / 2);
    else force(ms / 2 + (shape == 'd' ? 2 * ms * number / (count - 1) : 0));
    integrate(ms / 2);
    if (shape == 'c' && number % 25 == 24) checkpoint(5 * ms);
    RETURN_HERE();
}

static void take_debug_registers(void) {
    static long watched[4];
    for (int i = 0; i < 4; i++) {
        struct perf_event_attr attr = {
            .type = PERF_TYPE_BREAKPOINT, .size = sizeof attr, .bp_type = HW_BREAKPOINT_W,
            .bp_addr = (long)&watched[i], .bp_len = 8, .exclude_kernel = 1, .exclude_hv = 1};
        if (syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) < 0) exit(9);
        /* One register is in use from the start, and the others are wanted later. */
        if (i == 0) setup(200);
    }
}

int main(int argc, char **argv) {
    if (argc < 4) return 1;
    char shape = argv[1][0];
    int count = atoi(argv[2]);
    double ms = atof(argv[3]);
    if (shape == 'w') take_debug_registers();
    setup(50);
    if (shape == 'n') {
        force(count * ms / 3);
        integrate(count * ms / 3);
        relax(count * ms / 3);
        return 0;
    }
    for (int number = 0; number < count; number++) step(shape, number, count, ms);
    setup(50);
    return 0;
}
