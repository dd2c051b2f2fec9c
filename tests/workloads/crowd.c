/* crowd LIVE RATE CHANGING: keeps LIVE processes that each work a little every second, and starts
   RATE short ones a second. Every CHANGING-th of those runs a binary that has never run before. */
#include "burn.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/sendfile.h>

/* A copy of this program, under a new name and so with a new inode. */
static void copy_self(const char *name) {
    int from = open("/proc/self/exe", O_RDONLY);
    int to = open(name, O_WRONLY | O_CREAT, 0755);
    if (sendfile(to, from, NULL, 1 << 30) < 0) exit(1);
    close(from);
    close(to);
}

int main(int argc, char **argv) {
    /* With fewer arguments, this is one of the short processes. */
    if (argc < 4) {
        if (argc == 2) BURN(atof(argv[1]));
        if (strstr(argv[0], "fresh")) unlink(argv[0]);
        return 0;
    }
    signal(SIGCHLD, SIG_IGN);
    for (int left = atoi(argv[1]); left > 0; left--) {
        if (fork() == 0)
            for (usleep(left * 4999);; sleep(1)) SPIN(100000);
    }
    double start = clock_ms(CLOCK_MONOTONIC), period = 1e3 / atof(argv[2]);
    for (long turn = 1;; turn++) {
        double wait = start + turn * period - clock_ms(CLOCK_MONOTONIC);
        if (wait > 0) usleep(wait * 1e3);
        if (fork() != 0) continue;
        char name[64] = "./crowd";
        int is_fresh = turn % atoi(argv[3]) == 0;
        if (is_fresh) {
            sprintf(name, "./fresh%ld", turn);
            copy_self(name);
        }
        execl(name, name, is_fresh ? "60" : "2", NULL);
        return 1;
    }
}
