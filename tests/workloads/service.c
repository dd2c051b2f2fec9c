// service SECONDS: serves a request every 10 ms. From half time on, it also validates each, which costs a
// tenth more. It prints the time of that change in seconds since 1970.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

volatile unsigned long sink;

// All the work is in this leaf, which everything shares.
__attribute__((noinline)) void scan(double seconds) {
    for (double end = now(CLOCK_THREAD_CPUTIME_ID) + seconds; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 20000; i++) sink += i;
}

// The length varies, so that requests don't keep step with the samples.
#define STEP(name, milliseconds) \
    __attribute__((noinline)) void name(void) { scan(milliseconds * (0.5 + drand48()) / 1e3); sink++; }
STEP(parse, 2)
STEP(render, 3)
STEP(validate, 0.5)

int main(int argc, char **argv) {
    double start = now(CLOCK_REALTIME), change = start + atof(argv[1]) / 2;
    printf("%f\n", change);
    for (double next = start; next < start + atof(argv[1]); next += 0.01) {
        parse();
        if (next >= change) validate();
        render();
        double left = next + 0.01 - now(CLOCK_REALTIME);
        if (left > 0) nanosleep(&(struct timespec){0, left * 1e9}, NULL);
    }
}
