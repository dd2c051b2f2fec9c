/* nappers THREADS: starts threads that each sleep for a tenth of a second again and again, and prints "ready". */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *nap(void *unused) {
    for (;;) usleep(100000);
}

int main(int argc, char **argv) {
    pthread_t thread;
    for (long index = 0; index < atol(argv[1]); index++) {
        if (pthread_create(&thread, NULL, nap, NULL) != 0) return 1;
    }
    puts("ready");
    fflush(stdout);
    pause();
}
