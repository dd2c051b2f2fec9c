/* The functions of the C library that the fake machine replaces. */
#include "machine.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct event *by_descriptor[MOST_DESCRIPTORS];
/* The faked events that are open, or that a BPF map keeps open. */
static struct event *faked[MOST_DESCRIPTORS];
static int faked_count;
/* The events in the BPF array of counters, by their keys. */
static struct event *in_map[MOST_DESCRIPTORS];

typedef long system_call(long, ...);

static system_call *real_syscall(void) {
    static system_call *found;
    if (!found)
        found = dlsym(RTLD_NEXT, "syscall");
    return found;
}

#define REAL(...) real_syscall()(__VA_ARGS__)

__attribute__((constructor)) static void start(void) {
    /* The profiled command runs on the real machine. */
    unsetenv("LD_PRELOAD");
    read_rules(getenv("FAKE_MACHINE"));
    open_accounts(getenv("FAKE_MACHINE"));
}

static struct event *event_at(int descriptor) {
    return descriptor >= 0 && descriptor < MOST_DESCRIPTORS ? by_descriptor[descriptor] : NULL;
}

static void forget_if_unused(struct event *event) {
    for (int i = 0; !event->is_open && !event->is_in_map && i < faked_count; i++) {
        if (faked[i] == event) {
            memmove(&faked[i], &faked[i + 1], (--faked_count - i) * sizeof *faked);
            return;
        }
    }
}

/* Turns the attributes into those of the real event that stands in, and returns its CPU. */
static int stand_in(const struct event *event, struct perf_event_attr *attr) {
    int cpu = event->cpu;
    if (event->pmu) {
        attr->type = PERF_TYPE_SOFTWARE;
        attr->config = event->task == -1 ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_TASK_CLOCK;
        attr->config1 = 0;
        /* As on a real hybrid CPU, it is then enabled everywhere but runs on one kind of core. */
        if (cpu == -1 && event->pmu->parity != -1)
            cpu = event->pmu->parity;
    }
    if (event->is_inert) {
        attr->disabled = 1;
        attr->enable_on_exec = 0;
    }
    return cpu >= REAL_CPUS ? 0 : cpu;
}

/* Gives an event its group's share of the time up to this `clock`. */
static void book_time(struct event *event, uint64_t clock) {
    event->running_time += (clock - event->clock_time) * share_of_time(event->leader, faked, faked_count);
    event->clock_time = clock;
}

/* Notes a group that has been started and will never count, unless it is only being tried. */
static void note_if_starved(const struct event *event) {
    if (event->cpu < REAL_CPUS && !event->may_be_trial && event->leader->is_enabled && !can_run(event->leader, faked, faked_count))
        note("starved %lu\n", event->config);
}

/* Books the time that a group has had with its present members, before another one joins. */
static void settle(struct event *leader, int descriptor) {
    uint64_t words[200];
    if (REAL(SYS_read, descriptor, words, sizeof words) > 0)
        book_time(leader, words[2]);
}

static long open_event(const struct perf_event_attr *asked, int pid, int cpu, int group, long flags) {
    struct event *event = calloc(1, sizeof *event);
    *event = (struct event){
        .is_open = true,
        .is_enabled = !asked->disabled || asked->enable_on_exec,
        .may_be_trial = pid != -1 && !asked->enable_on_exec,
        .is_pinned = asked->pinned,
        .is_sampling = asked->sample_period != 0,
        .has_frequency = asked->freq,
        .read_format = asked->read_format,
        .task = pid ? pid : gettid(),
        .cpu = cpu,
        .leader = group == -1 ? event : event_at(group),
    };
    int refusal = cpu >= cpu_count ? EINVAL : check_event(event, asked);
    event->is_inert = cpu >= REAL_CPUS && !(event->pmu && event->pmu->family == UNCORE);
    struct perf_event_attr attr = *asked;
    int real_cpu = stand_in(event, &attr);
    long descriptor = refusal ? -1 : REAL(SYS_perf_event_open, &attr, pid, real_cpu, group, flags);
    if (descriptor < 0) {
        errno = refusal ? refusal : errno;
        return -1;
    }

    if (event->leader != event && event->leader->pmu && event->leader->read_format)
        settle(event->leader, group);
    struct event *last = event->leader;
    while (last->next)
        last = last->next;
    last->next = last == event ? NULL : event;
    by_descriptor[descriptor] = event;
    if (event->pmu) {
        faked[faked_count++] = event;
        note_if_starved(event);
        if (asked->freq)
            note("frequency %lu\n", event->config);
    }
    if (asked->enable_on_exec && cpu != -1)
        note("inherited 1\n");
    return descriptor;
}

static long field_of(long descriptor, const char *format) {
    char path[64], line[200];
    long value = 0;
    snprintf(path, sizeof path, "/proc/self/fdinfo/%ld", descriptor);
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file))
        sscanf(line, format, &value);
    if (file)
        fclose(file);
    return value;
}

/* Notes the memory of each new map, and which events a map keeps open. */
static void after_bpf(long command, const union bpf_attr *attr, long result) {
    if (command == BPF_MAP_CREATE && !(attr->map_flags & BPF_F_INNER_MAP)) {
        long bytes = field_of(result, "memlock: %ld");
        /* The kernel has made a copy only for each of the real CPUs. */
        if (attr->map_type == BPF_MAP_TYPE_PERCPU_ARRAY)
            bytes = (long)attr->value_size * attr->max_entries * cpu_count;
        note("map %ld\n", bytes);
    } else if (command == BPF_MAP_UPDATE_ELEM && field_of(attr->map_fd, "map_type: %ld") == BPF_MAP_TYPE_PERF_EVENT_ARRAY) {
        struct event *event = event_at(*(int *)attr->value);
        struct event **entry = &in_map[*(int *)attr->key];
        if (event && event->pmu) {
            if (*entry) {
                (*entry)->is_in_map = false;
                forget_if_unused(*entry);
            }
            event->is_in_map = true;
            *entry = event;
        }
    }
}

long syscall(long number, ...) {
    long a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number != SYS_perf_event_open && number != SYS_bpf)
        return REAL(number, a[0], a[1], a[2], a[3], a[4], a[5]);

    pthread_mutex_lock(&lock);
    long result = number == SYS_bpf ? REAL(number, a[0], a[1], a[2])
                                    : open_event((void *)a[0], a[1], a[2], a[3], a[4]);
    if (number == SYS_bpf && result >= 0)
        after_bpf((int)a[0], (void *)a[1], result);
    pthread_mutex_unlock(&lock);
    return result;
}

/* Replaces the clock's counts by planted ones. Palpatine reads a hardware event with both times. */
static void plant(struct event *event, uint64_t *words) {
    bool is_group = event->read_format & PERF_FORMAT_GROUP;
    uint64_t *running = &words[2];
    book_time(event, *running);
    *running = event->running_time;
    /* A group's counts follow its times, each with an id. A single count comes first. */
    uint64_t *count = is_group ? &words[3] : &words[0];
    for (struct event *member = event; member; member = is_group ? member->next : NULL, count += 2)
        if (member->pmu)
            *count = event->running_time * rate_of(member);
}

ssize_t read(int descriptor, void *buffer, size_t size) {
    ssize_t result = REAL(SYS_read, descriptor, buffer, size);
    struct event *event = event_at(descriptor);
    if (event && event->pmu && result > 0) {
        pthread_mutex_lock(&lock);
        plant(event, buffer);
        pthread_mutex_unlock(&lock);
    }
    return result;
}

int ioctl(int descriptor, unsigned long request, void *argument) {
    struct event *event = event_at(descriptor);
    if (event && (request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_DISABLE))
        event->is_enabled = request == PERF_EVENT_IOC_ENABLE;
    if (event && event->pmu && request == PERF_EVENT_IOC_ENABLE)
        note_if_starved(event);
    if (event && event->is_inert && (request == PERF_EVENT_IOC_ENABLE || request == PERF_EVENT_IOC_SET_OUTPUT))
        return 0;
    /* A clock would take a new frequency for a period. */
    if (event && event->has_frequency && request == PERF_EVENT_IOC_PERIOD)
        return 0;
    return REAL(SYS_ioctl, descriptor, request, argument);
}

int close(int descriptor) {
    struct event *event = event_at(descriptor);
    if (event) {
        pthread_mutex_lock(&lock);
        by_descriptor[descriptor] = NULL;
        event->is_open = false;
        forget_if_unused(event);
        pthread_mutex_unlock(&lock);
    }
    return REAL(SYS_close, descriptor);
}

void *mmap64(void *address, size_t size, int access, int flags, int descriptor, off64_t offset) {
    struct event *event = event_at(descriptor);
    bool is_inert = event && event->is_inert;
    if (is_inert) {
        flags = MAP_PRIVATE | MAP_ANONYMOUS;
        descriptor = -1;
    }
    struct perf_event_mmap_page *ring = (void *)REAL(SYS_mmap, address, size, access, flags, descriptor, offset);
    if (!event || ring == MAP_FAILED)
        return ring;
    if (is_inert) {
        ring->data_offset = getpagesize();
        ring->data_size = size - getpagesize();
    }
    pthread_mutex_lock(&lock);
    bool is_allowed = charge_ring(size, ring);
    pthread_mutex_unlock(&lock);
    if (is_allowed)
        return ring;
    REAL(SYS_munmap, ring, size);
    errno = EPERM;
    return MAP_FAILED;
}

void *mmap(void *address, size_t size, int access, int flags, int descriptor, off_t offset) {
    return mmap64(address, size, access, flags, descriptor, offset);
}

int munmap(void *address, size_t size) {
    pthread_mutex_lock(&lock);
    refund_ring(address);
    pthread_mutex_unlock(&lock);
    return REAL(SYS_munmap, address, size);
}

/* A thread that may run on both real CPUs may run on all. */
int sched_getaffinity(pid_t tid, size_t size, cpu_set_t *set) {
    memset(set, 0, size);
    if (REAL(SYS_sched_getaffinity, tid, size, set) < 0)
        return -1;
    if (CPU_ISSET_S(0, size, set) && CPU_ISSET_S(1, size, set)) {
        memset(set, 0, size);
        for (int cpu = 0; cpu < cpu_count; cpu++)
            CPU_SET_S(cpu, size, set);
    }
    return 0;
}
