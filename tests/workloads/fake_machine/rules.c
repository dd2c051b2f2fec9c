/* The kernel's rules for counters, after `arch/x86/events` and `drivers/perf/arm_pmuv3.c`. */
#include "machine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define INTEL_ANY_THREAD (1ull << 21)
#define INTEL_SLOTS 0x400
#define AMD_PAIRED_CODE 0x03
#define FIRST_FIXED 32
#define FIRST_FIELD 48
#define MOST_ON_PMU 80

int cpu_count;
static bool has_watchdog;
static struct pmu pmus[40];
static int pmu_count;
static char taken_path[512], log_path[512];

void note(const char *format, ...) {
    int log = open(log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    va_list arguments;
    va_start(arguments, format);
    vdprintf(log, format, arguments);
    va_end(arguments);
    close(log);
}

void read_rules(const char *folder) {
    char path[512], line[200];
    snprintf(path, sizeof path, "%s/rules", folder);
    snprintf(taken_path, sizeof taken_path, "%s/taken", folder);
    snprintf(log_path, sizeof log_path, "%s/log", folder);
    FILE *file = fopen(path, "re");
    struct pmu *pmu = pmus;
    while (fgets(line, sizeof line, file)) {
        struct setting one = {0};
        struct settings *list = NULL;
        int family, flag;
        if (sscanf(line, "machine %d %d", &cpu_count, &flag) == 2) {
            has_watchdog = flag;
        } else if (!strncmp(line, "pmu ", 4)) {
            pmu = &pmus[pmu_count++];
            sscanf(line, "pmu %u %d %d %d", &pmu->type, &family, &pmu->general_counters, &pmu->parity);
            pmu->family = family;
        } else if (sscanf(line, "generic %lu %lu", &one.low, &one.value) == 2) {
            list = &pmu->generic;
        } else if (sscanf(line, "fixed %lu %lu", &one.low, &one.value) == 2) {
            list = &pmu->fixed;
        } else if (sscanf(line, "limit %lu %lu %lu", &one.low, &one.high, &one.value) == 3) {
            list = &pmu->limits;
        } else if (sscanf(line, "rate %lu %lf", &one.low, &one.rate) == 2) {
            list = &pmu->rates;
        }
        if (list) {
            one.high = one.high ? one.high : one.low;
            list->entries[list->count++] = one;
        }
    }
    fclose(file);
}

static const struct setting *find(const struct settings *list, uint64_t key) {
    for (int i = 0; i < list->count; i++)
        if (list->entries[i].low <= key && key <= list->entries[i].high)
            return &list->entries[i];
    return NULL;
}

double rate_of(const struct event *event) {
    const struct setting *planted = find(&event->pmu->rates, event->config);
    return planted ? planted->rate : 0;
}

static bool is_field(const struct event *event) {
    return event->pmu->family == INTEL && (event->config & 0xff) == 0 && event->config >= 0x8000;
}

static bool is_pair(const struct event *event) {
    return event->pmu->family == AMD && (event->config & 0xf000000ff) == AMD_PAIRED_CODE;
}

/* A bit for each counter that the event can use. A pair starts at an even one. */
static uint64_t counters_for(const struct event *event) {
    const struct pmu *pmu = event->pmu;
    uint64_t general = (1ull << pmu->general_counters) - 1;
    if (is_field(event))
        return 1ull << (FIRST_FIELD + (event->config >> 8 & 7));
    if (is_pair(event))
        return general & 0x15;
    /* A limit names either the code with its unit mask, or the code alone. */
    const struct setting *limit = find(&pmu->limits, event->config & 0xffff);
    limit = limit ? limit : find(&pmu->limits, event->config & 0xff);
    const struct setting *fixed = find(&pmu->fixed, event->config);
    /* Intel's code 0 stands for the fixed counters themselves. */
    if (pmu->family == INTEL && (event->config & 0xff) == 0)
        general = 0;
    return (limit ? general & limit->value : general) | (fixed ? 1ull << (FIRST_FIXED + fixed->value) : 0);
}

struct demand {
    int count;
    const struct event *events[MOST_ON_PMU];
};

static void add_group(struct demand *demand, const struct event *leader) {
    for (const struct event *member = leader; member; member = member->next)
        if (member->pmu && demand->count < MOST_ON_PMU)
            demand->events[demand->count++] = member;
}

/* Finds a counter for an event, and if need be another one for the event that has it. */
static bool place(const struct event *event, const struct event *owners[64], uint64_t *barred) {
    for (uint64_t free; (free = counters_for(event) & ~*barred);) {
        int counter = __builtin_ctzll(free);
        *barred |= 1ull << counter;
        if (!owners[counter] || place(owners[counter], owners, barred)) {
            owners[counter] = event;
            return true;
        }
    }
    return false;
}

/* Whether each event can have a counter of its own, of those that aren't `used`. */
static bool fits(const struct demand *demand, uint64_t used) {
    /* AMD's other events can use any counter, so a pair may take the first that is free. */
    for (int i = 0; i < demand->count; i++) {
        uint64_t starts = counters_for(demand->events[i]) & ~used & ~(used >> 1);
        if (is_pair(demand->events[i]) && !starts)
            return false;
        if (is_pair(demand->events[i]))
            used |= 3 * (starts & -starts);
    }
    const struct event *owners[64] = {0};
    for (int i = 0; i < demand->count; i++) {
        uint64_t barred = used;
        if (!is_pair(demand->events[i]) && !place(demand->events[i], owners, &barred))
            return false;
    }
    return true;
}

static const struct pmu *pmu_of_type(uint32_t type) {
    for (int i = 0; i < pmu_count; i++)
        if (pmus[i].type == type)
            return &pmus[i];
    /* The first PMU is that of the cores, and takes raw events whatever its own type is. */
    return type == PERF_TYPE_RAW && pmu_count ? pmus : NULL;
}

int check_event(struct event *event, const struct perf_event_attr *attr) {
    bool is_root = geteuid() == 0;
    event->config = attr->config;
    if (attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE) {
        event->pmu = pmu_of_type(attr->config >> 32 ? attr->config >> 32 : PERF_TYPE_RAW);
        uint64_t id = (uint32_t)attr->config | (uint64_t)(attr->type == PERF_TYPE_HW_CACHE) << 32;
        const struct setting *raw = event->pmu ? find(&event->pmu->generic, id) : NULL;
        if (!raw)
            return ENOENT;
        event->config = raw->value;
    } else if (!(event->pmu = pmu_of_type(attr->type))) {
        return 0;
    }

    const struct pmu *pmu = event->pmu;
    if (pmu->family == UNCORE) {
        bool is_filtered = attr->exclude_kernel || attr->exclude_user || attr->exclude_hv;
        return event->task != -1 || event->is_sampling || is_filtered ? EINVAL : is_root ? 0 : EACCES;
    }
    if (pmu->parity != -1 && event->cpu != -1 && event->cpu % 2 != pmu->parity)
        return ENOENT;
    if (attr->precise_ip > (pmu->family == INTEL ? 2 : 0))
        return EOPNOTSUPP;
    if (pmu->family == INTEL && (event->config & INTEL_ANY_THREAD) && !is_root)
        return EACCES;
    const struct event *leader = event->leader;
    if (is_field(event) && (leader->config != INTEL_SLOTS || leader->is_sampling || event->is_sampling))
        return EINVAL;

    /* `validate_group` tries the group on an empty PMU. */
    struct demand demand = {0};
    add_group(&demand, leader);
    if (leader != event)
        add_group(&demand, event);
    for (int i = 0; i < demand.count; i++)
        if (demand.events[i]->pmu != pmu)
            return EINVAL;
    return fits(&demand, 0) ? 0 : EINVAL;
}

static const struct pmu *pmu_of_group(const struct event *leader) {
    while (leader && !leader->pmu)
        leader = leader->next;
    return leader ? leader->pmu : NULL;
}

/* Whether `other` leads a group that is on the same PMU at the same times. */
static bool competes(const struct event *other, const struct event *leader) {
    bool is_on_same_cpu = other->cpu == leader->cpu || other->cpu == -1 || (leader->cpu == -1 && other->cpu == 0);
    return other->leader == other && (other->is_open || other->is_in_map) && other->is_enabled &&
           other->task == leader->task && is_on_same_cpu && pmu_of_group(other) == pmu_of_group(leader);
}

/* Puts the pinned events on the PMU, and returns the counters that the other program has. */
static uint64_t add_pinned(struct demand *demand, struct event *watchdog, const struct event *leader,
                           struct event *const *all, int count) {
    const struct pmu *pmu = pmu_of_group(leader);
    if (pmu->family == UNCORE)
        return 0;
    if (has_watchdog) {
        *watchdog = (struct event){.pmu = pmu, .config = find(&pmu->generic, PERF_COUNT_HW_CPU_CYCLES)->value};
        add_group(demand, watchdog);
    }
    for (int i = 0; i < count; i++)
        if (all[i]->is_pinned && all[i] != leader && competes(all[i], leader))
            add_group(demand, all[i]);
    int taken = 0;
    FILE *file = fopen(taken_path, "re");
    if (file) {
        if (fscanf(file, "%d", &taken) != 1)
            taken = 0;
        fclose(file);
    }
    return ((1ull << taken) - 1) << (pmu->general_counters - taken);
}

bool can_run(const struct event *leader, struct event *const *all, int count) {
    struct demand demand = {0};
    struct event watchdog;
    uint64_t used = add_pinned(&demand, &watchdog, leader, all, count);
    add_group(&demand, leader);
    return fits(&demand, used);
}

double share_of_time(const struct event *leader, struct event *const *all, int count) {
    if (!pmu_of_group(leader))
        return 1;
    if (leader->is_pinned || !can_run(leader, all, count))
        return can_run(leader, all, count);
    struct demand pinned = {0};
    struct event watchdog;
    uint64_t used = add_pinned(&pinned, &watchdog, leader, all, count);
    const struct event *groups[128];
    int group_count = 0, turns = 0;
    for (int i = 0; i < count && group_count < 128; i++)
        if (!all[i]->is_pinned && competes(all[i], leader))
            groups[group_count++] = all[i];
    /* Each rotation starts with another group, and ends at the first that doesn't fit. */
    for (int first = 0; first < group_count; first++) {
        struct demand demand = pinned;
        for (int i = 0; i < group_count; i++) {
            const struct event *group = groups[(first + i) % group_count];
            add_group(&demand, group);
            if (!fits(&demand, used))
                break;
            turns += group == leader;
        }
    }
    return group_count ? (double)turns / group_count : 1;
}
