/* Reads the TSC for a second, 24 frames deep. It prints the 10th percentile, in nanoseconds, of
   the gaps of 2 to 100 us in its readings. */
#include "burn.h"
#include <x86intrin.h>

enum { MOST = 100000 };
static double gaps[MOST], ticks_per_ns;
static int count;

KEEP void watch(int depth) {
    if (depth > 1) watch(depth - 1);
    else {
        unsigned long long last = __rdtsc(), start = last + 3e8 * ticks_per_ns, end = start + 1e9 * ticks_per_ns;
        for (unsigned long long now; (now = __rdtsc()) < end && count < MOST; last = now) {
            double gap = (now - last) / ticks_per_ns;
            if (gap >= 2000 && gap <= 100000 && now > start) gaps[count++] = gap;
        }
    }
    RETURN_HERE();
}

int main(void) {
    memset(gaps, 1, sizeof gaps);
    double start = clock_ms(CLOCK_MONOTONIC);
    unsigned long long ticks = __rdtsc();
    usleep(50000);
    ticks_per_ns = (__rdtsc() - ticks) / (clock_ms(CLOCK_MONOTONIC) - start) / 1e6;
    watch(20); /* and main, two frames of libc and _start */
    qsort(gaps, count, sizeof *gaps, compare_doubles);
    /* The machine has gaps of its own, shorter ones too. Samples make 9,999 of the longest. */
    printf("%.0f\n", gaps[count > 9999 ? count - 9000 : count / 10]);
    return 0;
}
