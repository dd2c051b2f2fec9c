/* Does one thing for half a second, and prints the nanoseconds of each in its fastest round.
 * Usage: exerciser faults|writes|calls
 */
#include "burn.h"
#include <fcntl.h>
#include <sys/syscall.h>

/* Enough that glibc maps and unmaps it each time. */
#define BYTES (64L << 20)
#define PAGE 4096
#define ROUND (BYTES / PAGE)

KEEP void fault(void) {
    volatile char *block = malloc(BYTES);
    for (long at = 0; at < BYTES; at += PAGE) block[at] = 1;
    free((char *)block);
}

KEEP void write_bytes(int file) {
    for (long left = ROUND; left > 0; left--)
        if (write(file, "", 1) != 1) exit(1);
}

KEEP void call(void) {
    for (long left = ROUND; left > 0; left--) syscall(SYS_getppid);
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    int file = open("/dev/null", O_WRONLY);
    double fastest = 1e9;
    for (double until = clock_ms(CLOCK_MONOTONIC) + 500; clock_ms(CLOCK_MONOTONIC) < until;) {
        double start = clock_ms(CLOCK_MONOTONIC);
        if (strcmp(arguments[1], "faults") == 0) fault();
        else if (strcmp(arguments[1], "writes") == 0) write_bytes(file);
        else call();
        double taken = clock_ms(CLOCK_MONOTONIC) - start;
        if (taken < fastest) fastest = taken;
    }
    printf("%.1f\n", fastest * 1e6 / ROUND);
}
