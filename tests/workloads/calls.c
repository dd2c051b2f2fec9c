/* calls N: a thread and a child each call step_often N times and step_seldom 3 times. */
#include "burn.h"
#include <pthread.h>
#include <sys/wait.h>

KEEP void step_often(void) { RETURN_HERE(); }
KEEP void step_seldom(void) { BURN(50); }
KEEP void step_never(void) { abort(); }

static void *work(void *count) {
    for (long i = 0; i < (long)count; i++) step_often();
    for (int i = 0; i < 3; i++) step_seldom();
    for (int i = 0; i < 77; i++) getppid();
    return NULL;
}

int main(int argc, char **argv) {
    void *count = (void *)atol(argv[argc - 1]);
    if (fork() == 0) return work(count) != NULL;
    pthread_t thread;
    pthread_create(&thread, NULL, work, count);
    pthread_join(thread, NULL);
    wait(NULL);
    return 0;
}
