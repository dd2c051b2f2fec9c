/* ping_pong MS: two processes pass a byte to and fro. It prints the nanoseconds of a round trip,
   as the lower quartile over slices of 2,000 trips. */
#include "burn.h"

static double slices[100000];

int main(int argc, char **argv) {
    int there[2], back[2], count = 0;
    char byte = 0;
    if (argc < 2 || pipe(there) || pipe(back)) return 1;
    if (fork() == 0) {
        close(there[1]);
        while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1) {}
        return 0;
    }
    double end = clock_ms(CLOCK_MONOTONIC) + atof(argv[1]);
    while (clock_ms(CLOCK_MONOTONIC) < end) {
        double start = clock_ms(CLOCK_MONOTONIC);
        for (int i = 0; i < 2000; i++)
            if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
        slices[count++] = (clock_ms(CLOCK_MONOTONIC) - start) * 1e6 / 2000;
    }
    qsort(slices, count, sizeof *slices, compare_doubles);
    printf("%.0f\n", slices[count / 4]);
    return 0;
}
