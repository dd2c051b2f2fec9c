/* waits [SECONDS]: computes, sleeps and reads in turn, 500 ms each, beside a thread that never wakes.
   It prints the main thread's lifetime and what the scheduler says it waited for a CPU, in
   nanoseconds. With SECONDS, its sleep takes that long. */
#include "burn.h"
#include <pthread.h>
#include <sys/timerfd.h>

KEEP void compute(void) { BURN(500); }

KEEP void doze(double ms) {
    usleep(1000 * ms);
    RETURN_HERE();
}

KEEP void await_input(void) {
    long ticks;
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 5e8}, NULL);
    if (read(timer, &ticks, sizeof ticks) < 0) exit(1);
}

KEEP void *never_wakes(void *none) {
    pause();
    RETURN_HERE();
    return none;
}

int main(int argc, char **argv) {
    double start = clock_ms(CLOCK_MONOTONIC), ran, queued;
    pthread_t thread;
    pthread_create(&thread, NULL, never_wakes, NULL);
    pthread_setname_np(thread, "sleeper");
    doze(argc > 1 ? 1000 * atof(argv[1]) : 500);
    compute();
    await_input();
    if (fscanf(fopen("/proc/thread-self/schedstat", "r"), "%lf %lf", &ran, &queued) != 2) return 1;
    printf("%.0f %.0f\n", 1e6 * (clock_ms(CLOCK_MONOTONIC) - start), queued);
    return 0;
}
