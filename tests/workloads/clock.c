/* A library to preload. It moves the wall clock by the seconds in the file `jump`. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time), file = clock == CLOCK_REALTIME ? open("jump", O_RDONLY) : -1;
    char text[32] = "";
    if (file >= 0 && read(file, text, sizeof text - 1) > 0) time->tv_sec += atol(text);
    if (file >= 0) close(file);
    return failed;
}
