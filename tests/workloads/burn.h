/* Spends a known amount of the calling thread's CPU time, however busy the machine is. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A function that keeps its own name and frame. */
#define KEEP __attribute__((noipa))
/* Stops the call before it from becoming a jump. */
#define RETURN_HERE() __asm__ volatile("" ::: "memory")
/* A macro, so that the time belongs to the function that uses it. */
#ifndef EMULATED
#define SPIN(rounds) for (long left = (rounds); left > 0; left--) __asm__ volatile("" : "+r"(left))
#else
/* As many instructions, and so as much of a guest's time, but QEMU has no work with a `nop`. */
#define SPIN(rounds) for (long left = (rounds); left > 0; left -= 64) __asm__ volatile(".rept 126; nop; .endr" : "+r"(left))
#endif
#define BURN(ms) for (double until = cpu_ms() + (ms); cpu_ms() < until;) SPIN(400000)

static inline double clock_ms(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static inline double cpu_ms(void) { return clock_ms(CLOCK_THREAD_CPUTIME_ID); }

/* For `qsort`. */
static inline int compare_doubles(const void *a, const void *b) {
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}
