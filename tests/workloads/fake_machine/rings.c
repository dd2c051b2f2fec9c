/* The accounts of locked memory, after `perf_mmap`. A user has an allowance for all processes
 * together, and what exceeds that counts against each process's own limit. */
#include "machine.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define ALLOWANCE_PER_CPU (516 << 10)

struct ring {
    void *address;
    uint64_t of_user, of_process;
};

static struct ring rings[4096];
/* It is in a file, which the machine's other processes map too. */
static _Atomic uint64_t *user_locked;
static uint64_t process_locked, all_locked, most_locked;

void open_accounts(const char *folder) {
    char path[512];
    snprintf(path, sizeof path, "%s/locked", folder);
    int file = open(path, O_RDWR | O_CLOEXEC);
    user_locked = mmap(NULL, sizeof *user_locked, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
}

bool charge_ring(uint64_t bytes, void *address) {
    uint64_t allowance = (uint64_t)ALLOWANCE_PER_CPU * cpu_count;
    uint64_t left = allowance > *user_locked ? allowance - *user_locked : 0;
    struct ring ring = {.address = address, .of_user = bytes < left ? bytes : left};
    ring.of_process = bytes - ring.of_user;
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (geteuid() != 0 && process_locked + ring.of_process > limit.rlim_cur)
        return false;
    struct ring *place = rings;
    while (place->address)
        place++;
    *place = ring;
    *user_locked += ring.of_user;
    process_locked += ring.of_process;
    all_locked += bytes;
    most_locked = all_locked > most_locked ? all_locked : most_locked;
    return true;
}

static void refund(struct ring *ring) {
    *user_locked -= ring->of_user;
    process_locked -= ring->of_process;
    all_locked -= ring->of_user + ring->of_process;
    *ring = (struct ring){0};
}

void refund_ring(void *address) {
    for (unsigned i = 0; all_locked && i < sizeof rings / sizeof *rings; i++)
        if (rings[i].address == address)
            refund(&rings[i]);
}

__attribute__((destructor)) static void close_accounts(void) {
    for (unsigned i = 0; i < sizeof rings / sizeof *rings; i++)
        if (rings[i].address)
            refund(&rings[i]);
    if (most_locked)
        note("locked %lu\n", most_locked);
}
