/* Runs 400 million arm64 instructions: 60%, 30% and 10% of them in three functions. */
#include "burn.h"

#define RUN(instructions) \
    long left = (instructions) / 2; \
    __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(left) : : "cc")

KEEP void sixty(void) { RUN(24000000); }
KEEP void thirty(void) { RUN(12000000); }
KEEP void ten(void) { RUN(4000000); }

int main(void) {
    for (int i = 0; i < 10; i++) sixty(), thirty(), ten();
    return 0;
}
