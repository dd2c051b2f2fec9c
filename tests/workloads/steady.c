/* steady SECONDS: runs ten functions in random turns of about 100 us, with shares of 10:9:...:1. */
#include "burn.h"

/* So small a loop runs at another speed in another place of a cache line. */
#define PART(n) KEEP __attribute__((aligned(64))) void part##n(void) { SPIN(200000); }
PART(1) PART(2) PART(3) PART(4) PART(5) PART(6) PART(7) PART(8) PART(9) PART(10)

int main(int argc, char **argv) {
    void (*parts[])(void) = {part1, part2, part3, part4, part5, part6, part7, part8, part9, part10};
    for (double end = clock_ms(CLOCK_MONOTONIC) + 1e3 * atof(argv[argc - 1]); clock_ms(CLOCK_MONOTONIC) < end;) {
        int part = 0;
        for (int ticket = rand() % 55; ticket > part; part++) ticket -= part + 1;
        parts[part]();
    }
    return 0;
}
