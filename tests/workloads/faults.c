/* Two functions take turns every 50 us, and one of them takes all the page faults. It prints the
   kernel's own counts: CPU nanoseconds, faults, switches, and TSC ticks in a nanosecond. */
#include "burn.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <x86intrin.h>

enum { PAGE = 4096, PAGES = 4096 };
static char *memory;
static long next_page;
static double ticks_per_ns;

KEEP void faulting(void) {
    for (unsigned long long end = __builtin_ia32_rdtsc() + 50000 * ticks_per_ns; __builtin_ia32_rdtsc() < end;) {
        memory[next_page++ * PAGE] = 1;
        if (next_page == PAGES) {
            madvise(memory, PAGE * PAGES, MADV_DONTNEED);
            next_page = 0;
        }
    }
}

KEEP void computing(void) {
    for (unsigned long long end = __builtin_ia32_rdtsc() + 50000 * ticks_per_ns; __builtin_ia32_rdtsc() < end;) SPIN(100);
}

int main(void) {
    memory = mmap(NULL, PAGE * PAGES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, PAGE * PAGES, MADV_NOHUGEPAGE);
    double start = clock_ms(CLOCK_MONOTONIC);
    unsigned long long ticks = __rdtsc();
    usleep(100000);
    ticks_per_ns = (__rdtsc() - ticks) / (clock_ms(CLOCK_MONOTONIC) - start) / 1e6;
    for (int turn = 1; cpu_ms() < 1500; turn++) {
        for (int i = 0; i < 20; i++) {
            faulting();
            computing();
        }
        if (turn % 2) usleep(100);
    }
    munmap(memory, PAGE * PAGES);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%.0f %ld %ld %f\n", cpu_ms() * 1e6, usage.ru_minflt + usage.ru_majflt, usage.ru_nvcsw + usage.ru_nivcsw, ticks_per_ns);
    return 0;
}
