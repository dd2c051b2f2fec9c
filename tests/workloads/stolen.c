/* stolen MS: runs steps of MS milliseconds for three seconds, and reads the TSC all the while. It
   prints the share of that time which lies in gaps of 0.5 to 100 us between its readings. */
#include "burn.h"
#include <x86intrin.h>

static double ticks_per_ms, stolen;
static unsigned long long last;

KEEP void step(double ms) {
    unsigned long long end = last + ms * ticks_per_ms;
    while (last < end) {
        unsigned long long now = __rdtsc();
        double gap = (now - last) / ticks_per_ms;
        if (gap >= 0.0005 && gap <= 0.1) stolen += gap;
        last = now;
    }
}

int main(int argc, char **argv) {
    if (argc < 2) return 1;
    double start = clock_ms(CLOCK_MONOTONIC), ms = atof(argv[1]);
    unsigned long long ticks = __rdtsc();
    usleep(50000);
    last = __rdtsc();
    ticks_per_ms = (last - ticks) / (clock_ms(CLOCK_MONOTONIC) - start);
    for (int left = 3000 / ms; left > 0; left--) step(ms);
    printf("%f\n", stolen / 3000);
    return 0;
}
