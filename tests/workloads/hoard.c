/* Memory with known owners. Usage: hoard MODE
 *
 * In `malloc`, `huge`, `remap` and `fork`, `archive` keeps 60 MiB, `surge` holds 120 MiB at the peak,
 * when `archive` has 45, and `scratch` takes 36 MiB twelve times but has none at the peak or the end.
 * It prints the kernel's own figure of its peak, in bytes.
 */
#include "burn.h"
#include <sys/mman.h>
#include <sys/wait.h>

#define MIB (1L << 20)
#define HUGE_PAGE (2 * MIB)
#define FILL(block, bytes) do { memset(block, 1, bytes); __asm__ volatile("" : : "r"(block) : "memory"); } while (0)

static const char *mode;

static int is_mode(const char *name) { return strcmp(mode, name) == 0; }

static char *map(long bytes) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static char *take(long bytes) {
    if (is_mode("remap")) return map(bytes);
    if (!is_mode("huge")) return malloc(bytes);
    char *block = (char *)(((long)map(bytes + HUGE_PAGE) + HUGE_PAGE - 1) & -HUGE_PAGE);
    madvise(block, bytes, MADV_HUGEPAGE);
    return block;
}

static void give_back(char *block, long bytes) {
    if (is_mode("remap")) {
        /* The block is given back from another address than it was touched at. */
        block = mremap(block, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, map(bytes));
        munmap(block, bytes);
    } else if (is_mode("huge")) {
        madvise(block, bytes, MADV_DONTNEED);
    } else {
        free(block);
    }
}

KEEP void archive(long bytes) {
    char *block = take(bytes);
    FILL(block, bytes);
}

KEEP void scratch(void) {
    char *block = take(36 * MIB);
    FILL(block, 36 * MIB);
    give_back(block, 36 * MIB);
}

KEEP void surge(void) {
    char *block = take(120 * MIB);
    FILL(block, 120 * MIB);
    give_back(block, 120 * MIB);
}

KEEP void compute(void) { BURN(10); }

KEEP void overwrite(char *block, long bytes) { FILL(block, bytes); }

/* `overwrite` copies 60 MiB of the parent's in a child. */
static void copy_on_write(void) {
    char *block = map(60 * MIB);
    FILL(block, 60 * MIB);
    if (fork() == 0) overwrite(block, 60 * MIB);
    wait(NULL);
}

/* `overwrite` fills 60 MiB of shared memory, which goes without being unmapped. */
static void truncate_shared(void) {
    archive(60 * MIB);
    int file = memfd_create("shared", 0);
    if (ftruncate(file, 60 * MIB) != 0) exit(1);
    overwrite(mmap(NULL, 60 * MIB, PROT_WRITE, MAP_SHARED, file, 0), 60 * MIB);
    if (ftruncate(file, 0) != 0) exit(1);
}

static void print_peak(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kilobytes;
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "VmHWM: %ld", &kilobytes) == 1) printf("%ld\n", kilobytes << 10);
}

static void plant(void) {
    for (int round = 1; round <= 12; round++) {
        scratch();
        if (round % 3 == 0) archive(round == 9 ? 17 * MIB : round == 12 ? 15 * MIB : 14 * MIB);
        if (round == 9) surge();
    }
    print_peak();
}

int main(int count, char **arguments) {
    mode = count > 1 ? arguments[1] : "malloc";
    if (is_mode("steps")) {
        for (int step = 0; step < 200; step++) {
            compute();
            archive(MIB / 2);
        }
    } else if (is_mode("churn")) {
        for (int round = 0; round < 30; round++) scratch();
    } else if (is_mode("brief")) {
        surge();
        print_peak();
    } else if (is_mode("copy")) {
        copy_on_write();
    } else if (is_mode("truncate")) {
        truncate_shared();
    } else if (is_mode("endless")) {
        for (int round = 0; round < 200; round++) {
            compute();
            archive(4 * MIB);
        }
    } else if (is_mode("fork") && fork() != 0) {
        wait(NULL);
    } else {
        plant();
    }
}
