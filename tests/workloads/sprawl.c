/* sprawl THREADS MILLISECONDS: one thread, named "sprawler", spends that much CPU time in a function of
 * a million instructions, so that nearly every sample has a new frame. Meanwhile the main thread starts
 * and ends so many others, one at a time.
 *
 * It prints the milliseconds that perf's clock has counted for the sprawler. Those are more than its CPU
 * time, because the scheduler gives the delay of each preemption to the thread that has woken up. */
#include "burn.h"
#include <linux/perf_event.h>
#include <pthread.h>
#include <sys/syscall.h>

KEEP void long_way(void) {
    long value = 3;
#ifdef __x86_64__
    __asm__ volatile(".rept 1000000; imul %0, %0; .endr" : "+r"(value));
#else
    __asm__ volatile(".rept 1000000; mul %0, %0, %0; .endr" : "+r"(value));
#endif
}

KEEP void *sprawl(void *milliseconds) {
    pthread_setname_np(pthread_self(), "sprawler");
    struct perf_event_attr clock = {.size = sizeof clock, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK};
    int counter = syscall(SYS_perf_event_open, &clock, 0, -1, -1, 0);
    while (cpu_ms() < atol(milliseconds)) long_way();
    long nanoseconds;
    if (read(counter, &nanoseconds, sizeof nanoseconds) < 0) abort();
    printf("%f\n", nanoseconds / 1e6);
    return NULL;
}

KEEP void *leave(void *unused) { return NULL; }

int main(int argc, char **argv) {
    pthread_t sprawler, brief;
    pthread_create(&sprawler, NULL, sprawl, argv[2]);
    for (long left = atol(argv[1]); left > 0; left--) {
        pthread_create(&brief, NULL, leave, NULL);
        pthread_join(brief, NULL);
    }
    pthread_join(sprawler, NULL);
    return 0;
}
