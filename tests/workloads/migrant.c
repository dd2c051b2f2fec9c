/* Its main thread falls asleep on its highest CPU, and is moved to its lowest before it wakes. */
#include "burn.h"

#include <pthread.h>
#include <sched.h>

static pthread_t sleeper;
static int lowest = -1, highest;

static void pin(pthread_t thread, int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    pthread_setaffinity_np(thread, sizeof only, &only);
}

static void *move_sleeper(void *unused) {
    usleep(2000);
    pin(sleeper, lowest);
    return unused;
}

KEEP static void sleep_and_move(void) {
    pthread_t mover;
    pin(sleeper, highest);
    pthread_create(&mover, NULL, move_sleeper, NULL);
    usleep(8000);
    pthread_join(mover, NULL);
}

int main(void) {
    cpu_set_t allowed;
    sleeper = pthread_self();
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        if (lowest < 0) lowest = cpu;
        highest = cpu;
    }
    /* Meanwhile the unwind tables load, so that the kernel walks the later stacks by itself. */
    usleep(200000);
    for (int i = 0; i < 100; i++) sleep_and_move();
    return 0;
}
