/* Works on one CPU, and then in a new thread and a new process on another that it binds itself to. */
#include "burn.h"

#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>

KEEP void at_home(void) { BURN(600); }
KEEP void away(void) { BURN(600); }
KEEP void in_child(void) { BURN(600); }

KEEP void *in_thread(void *unused) {
    BURN(600);
    return unused;
}

int main(void) {
    at_home();
    cpu_set_t other;
    CPU_ZERO(&other);
    CPU_SET(1, &other);
    if (sched_setaffinity(0, sizeof other, &other) != 0)
        return 1;
    /* Both start before the profiler can have followed. */
    pid_t child = fork();
    if (child == 0) {
        in_child();
        return 0;
    }
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    away();
    pthread_join(thread, NULL);
    waitpid(child, NULL, 0);
}
