// Twenty threads compute for a moment each. One more only waits, and for the longest.
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>

volatile unsigned long sink;

static void *solve(void *name) {
    pthread_setname_np(pthread_self(), name);
    for (long i = 0; i < 20000000; i++) sink += i;
    usleep(10000);
    return name;
}

__attribute__((noinline)) void *wait_long(void *name) {
    pthread_setname_np(pthread_self(), name);
    usleep(1500000);
    return name;
}

int main(void) {
    pthread_t threads[21];
    for (int i = 0; i < 21; i++) pthread_create(&threads[i], NULL, i ? solve : wait_long, i ? "solver" : "waiter");
    for (int i = 0; i < 21; i++) pthread_join(threads[i], NULL);
}
