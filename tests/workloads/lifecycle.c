/* lifecycle MODE: threads and processes that come and go. */
#include "burn.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

KEEP void in_main(void) { BURN(200); }
KEEP void after_exec(void) { BURN(200); }
KEEP void in_child(void) { BURN(200); }

KEEP void *in_thread(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    BURN(400);
    return unused;
}

static void *exec_self(void *program) {
    execl(program, program, "second", NULL);
    abort();
}

static volatile sig_atomic_t noticed;
static void notice(int number) { noticed = number; }

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    pthread_t thread;
    if (!strcmp(mode, "second")) {
        after_exec();
    } else if (!strcmp(mode, "exec")) {
        in_main();
        exec_self(argv[0]);
    } else if (!strcmp(mode, "exec-in-thread")) {
        in_main();
        pthread_create(&thread, NULL, exec_self, argv[0]);
        pause();
    } else if (!strcmp(mode, "main-leaves")) {
        pthread_create(&thread, NULL, in_thread, NULL);
        pthread_exit(NULL);
    } else if (!strcmp(mode, "family")) {
        /* It starts when its input ends, so that a profiler can attach first. */
        while (getchar() != EOF) {}
        if (fork() == 0) {
            in_child();
            return 0;
        }
        pthread_create(&thread, NULL, in_thread, NULL);
        in_main();
        pthread_join(thread, NULL);
        wait(NULL);
    } else if (!strcmp(mode, "await-signal")) {
        signal(SIGUSR1, notice);
        in_main();
        puts("ready");
        fflush(stdout);
        while (!noticed && cpu_ms() < 20000) in_main();
        return noticed == SIGUSR1 ? 42 : 1;
    }
    return 0;
}
