/* lockstep NANOSECONDS: for two seconds, runs `early` in the first quarter of each such period of the
   clock and `late` in the rest. It prints the share of `early`, and its milliseconds of CPU time. */
#include "burn.h"

static long period;

static int is_early(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000000000L + now.tv_nsec) % period < period / 4;
}

KEEP void early(void) { while (is_early()) SPIN(1000); }
KEEP void late(void) { while (!is_early()) SPIN(1000); }

int main(int argc, char **argv) {
    period = atol(argv[argc - 1]);
    double in_early = 0, now;
    while ((now = cpu_ms()) < 2000) {
        early();
        in_early += cpu_ms() - now;
        late();
    }
    printf("%f %f\n", in_early / now, now);
    return 0;
}
