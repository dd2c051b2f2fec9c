/* A library to preload into palpatine, which gives it the PMUs and the CPUs of another machine.
 *
 * Each hardware event is opened as a software clock, and its readings are multiplied by a planted
 * rate. The kernel's rules decide what is refused, and how much time a group gets. CPUs 0 and 1 are
 * real. Events on the others open, but never run.
 *
 * The folder that FAKE_MACHINE names has the file `rules`, which `tests/src/fake` writes. The file
 * `taken` there holds a number of general counters that another program has pinned. The library
 * appends what a test may want to know to `log`.
 *
 * A BPF program reads the clock itself, so there every event has the rate 1 and all of the time. */
#pragma once
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#define REAL_CPUS 2
#define MOST_DESCRIPTORS 65536

struct setting {
    uint64_t low, high, value;
    double rate;
};

struct settings {
    int count;
    struct setting entries[96];
};

struct pmu {
    uint32_t type;
    enum { INTEL, AMD, ARM, UNCORE } family;
    int general_counters;
    /* Of a hybrid CPU, it has the even CPUs or the odd ones. Otherwise this is -1. */
    int parity;
    /* The raw config of each generic event. Cache events have 2^32 added to their ids. */
    struct settings generic;
    /* The counters that an event of a range of codes is limited to. */
    struct settings limits;
    /* The fixed counter that a config may use too. */
    struct settings fixed;
    /* How often a config occurs in a nanosecond. */
    struct settings rates;
};

struct event {
    bool is_open, is_enabled, is_inert, is_pinned, is_sampling, has_frequency, is_in_map, may_be_trial;
    /* NULL for an event that isn't faked. */
    const struct pmu *pmu;
    uint64_t config, read_format;
    /* The task that it observes, or -1 for all. */
    int task, cpu;
    /* Its leader, which may be itself, and the next member of its group. */
    struct event *leader, *next;
    /* The clock's running time at the last reading, and how much of that the group has had. */
    double clock_time, running_time;
};

extern int cpu_count;

/* rules.c */
void read_rules(const char *folder);
void note(const char *format, ...);
/* Fills in the PMU and the config. Returns the errno with which the kernel would refuse it, or 0. */
int check_event(struct event *event, const struct perf_event_attr *attr);
double rate_of(const struct event *event);
/* Whether a group gets onto its PMU when only the pinned events are there before it. */
bool can_run(const struct event *leader, struct event *const *all, int count);
/* The share of the time that a group gets, when the groups of its context take turns. */
double share_of_time(const struct event *leader, struct event *const *all, int count);

/* rings.c */
bool charge_ring(uint64_t bytes, void *address);
void refund_ring(void *address);
void open_accounts(const char *folder);
