/* idlers THREADS MILLISECONDS: starts threads that wait for ever in `idle`, and prints "ready".
 * Then one more thread spends that much CPU time in `work`. */
#include "burn.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* All stacks are in one mapping, since a process can't have a mapping for each of so many. */
enum { STACK_BYTES = 128 << 10 };

KEEP void *idle(void *unused) {
    for (;;) pause();
}

KEEP void *work(void *milliseconds) {
    BURN(atol(milliseconds));
    return NULL;
}

int main(int argc, char **argv) {
    size_t count = atol(argv[1]);
    char *stacks = mmap(NULL, count * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(stacks, count * STACK_BYTES, MADV_NOHUGEPAGE);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    for (size_t index = 0; index < count; index++) {
        pthread_attr_setstack(&attributes, stacks + index * STACK_BYTES, STACK_BYTES);
        if (pthread_create(&thread, &attributes, idle, NULL) != 0) {
            fprintf(stderr, "the system allows only %zu threads\n", index);
            return 1;
        }
    }
    puts("ready");
    fflush(stdout);
    pthread_create(&thread, NULL, work, argv[2]);
    pthread_join(thread, NULL);
    return 0;
}
