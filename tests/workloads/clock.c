/* A library to preload. It moves the wall clock by the seconds in the file `jump`. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    int file = clock == CLOCK_REALTIME ? open("jump", O_RDONLY) : -1;
    if (file < 0) return failed;
    char text[32] = "";
    if (read(file, text, sizeof text - 1) > 0) time->tv_sec += atol(text);
    close(file);
    return failed;
}
