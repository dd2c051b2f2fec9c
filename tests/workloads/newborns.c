/* Starts 50 threads at once, each of which computes for 2 ms and then blocks for good. It prints how
   long the scheduler says that they waited for a CPU, in nanoseconds, and stays until it is killed:
   to end, they would have to wait again. */
#include "burn.h"
#include <pthread.h>

static _Atomic int tids[50];

static void *live(void *tid) {
    BURN(2);
    *(_Atomic int *)tid = gettid();
    pause();
    return NULL;
}

static FILE *about(int tid, const char *name) {
    char path[64];
    sprintf(path, "/proc/self/task/%d/%s", tid, name);
    return fopen(path, "r");
}

static int is_blocked(int tid) {
    char state = 0;
    FILE *stat = about(tid, "stat");
    if (fscanf(stat, "%*d %*s %c", &state) != 1 || fclose(stat)) exit(1);
    return state == 'S';
}

int main(void) {
    pthread_t thread;
    long queued = 0, waited;
    pthread_setname_np(pthread_self(), "newborn");
    for (int at = 0; at < 50; at++) pthread_create(&thread, NULL, live, &tids[at]);
    pthread_setname_np(pthread_self(), "parent");
    for (int at = 0; at < 50; at++) {
        while (!tids[at] || !is_blocked(tids[at])) usleep(10000);
        if (fscanf(about(tids[at], "schedstat"), "%*d %ld", &waited) != 1) return 1;
        queued += waited;
    }
    printf("%ld\n", queued);
    fflush(stdout);
    pause();
}
