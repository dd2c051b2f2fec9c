/* Starts 50 threads at once, each of which computes for 2 ms. It prints how long the scheduler says
   that they waited for a CPU, in nanoseconds. */
#include "burn.h"
#include <pthread.h>

static _Atomic long queued;

static void *live(void *none) {
    long ran, waited;
    BURN(2);
    if (fscanf(fopen("/proc/thread-self/schedstat", "r"), "%ld %ld", &ran, &waited) != 2) exit(1);
    queued += waited;
    return none;
}

int main(void) {
    pthread_t threads[50];
    pthread_setname_np(pthread_self(), "newborn");
    for (int at = 0; at < 50; at++) pthread_create(&threads[at], NULL, live, NULL);
    pthread_setname_np(pthread_self(), "parent");
    for (int at = 0; at < 50; at++) pthread_join(threads[at], NULL);
    printf("%ld\n", queued);
    return 0;
}
