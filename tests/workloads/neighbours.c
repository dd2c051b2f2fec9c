/* neighbours: steps whose loop starts in the cache line of its hot inner loop. It prints how many
   times as long a late step takes as an early one, before any breakpoint could be set. */
#include "burn.h"

enum { STEPS = 600, EDGE = 8 };

static double lengths[STEPS], last;
static int done;

KEEP void lap(void) {
    double now = clock_ms(CLOCK_MONOTONIC);
    lengths[done++] = now - last;
    last = now;
}

void run(long steps);
asm(".text\n.p2align 6\n.type run, @function\n"
    "run: .cfi_startproc\n push %rbx\n .cfi_def_cfa_offset 16\n .cfi_offset 3, -16\n mov %rdi, %rbx\n"
    "1: mov $3000000, %ecx\n"
    "2: dec %ecx\n jnz 2b\n"
    ".p2align 6\n call lap\n dec %rbx\n jnz 1b\n"
    "pop %rbx\n .cfi_def_cfa_offset 8\n ret\n .cfi_endproc\n.size run, . - run\n");

int main(void) {
    last = clock_ms(CLOCK_MONOTONIC);
    run(STEPS);
    qsort(lengths, EDGE, sizeof *lengths, compare_doubles);
    qsort(lengths + STEPS / 2, STEPS / 2, sizeof *lengths, compare_doubles);
    printf("%f\n", lengths[STEPS * 3 / 4] / lengths[EDGE / 2]);
    return 0;
}
