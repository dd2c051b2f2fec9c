/* Opens the raw events with these hexadecimal configs as one group, and says what becomes of it. */
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int leader = -1;
    for (int i = 1; i < argc; i++) {
        struct perf_event_attr attr = {
            .type = PERF_TYPE_RAW,
            .size = sizeof attr,
            .config = strtoull(argv[i], NULL, 16),
            .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
            .exclude_kernel = 1,
            .disabled = i == 1,
        };
        int event = syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0);
        if (event < 0)
            return puts(strerror(errno)) < 0;
        leader = i == 1 ? event : leader;
    }
    ioctl(leader, PERF_EVENT_IOC_ENABLE, 0);
    usleep(1000);
    struct { unsigned long long count, enabled, running; } reading;
    if (read(leader, &reading, sizeof reading) != sizeof reading)
        return 1;
    puts(reading.running ? "counts" : "starved");
}
