/* pitfalls NAME: spends half a second in the function NAME, which makes one kind of mistake. */
#include "burn.h"
#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>

enum { N = 2000 };
static double values[N];
static volatile double sink = 3;

KEEP void division(void) {
    double x = sink;
    for (int i = 0; i < N; i++) x = 1 + values[i] / x;
    sink = x;
}

KEEP void x87(void) {
    long double sum = sink;
    for (int i = 0; i < N; i++) sum = sum * 0.5L + values[i];
    sink = sum;
}

KEEP void libm(void) {
    for (int i = 0; i < N; i++) sink = pow(values[i], 1.7);
}

KEEP void page_faults(void) {
    char *bytes = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int at = 0; at < 1 << 20; at += 4096) bytes[at] = 1;
    munmap(bytes, 1 << 20);
}

KEEP void system_calls(void) {
    int null = open("/dev/null", O_WRONLY);
    for (int i = 0; i < N && write(null, "x", 1) == 1; i++) {}
    close(null);
}

KEEP void allocation(void) {
    for (int i = 0; i < N; i++) {
        void *volatile block = malloc(2000 + i);
        free(block);
    }
}

KEEP void spinning(void) {
    for (int i = 0; i < N; i++) __builtin_ia32_pause();
}

KEEP long tiny(long state) { return (state * state + 1) * state * state; }
KEEP void small_function(void) {
    long state = sink;
    for (int i = 0; i < N * 10; i++) state = tiny(state);
    sink = state & 3;
}

KEEP void nothing(void) { SPIN(400000); }

#define CHOOSE(name) if (!strcmp(argv[argc - 1], #name)) chosen = name
int main(int argc, char **argv) {
    void (*chosen)(void) = nothing;
    for (int i = 0; i < N; i++) values[i] = i + 1.5;
    CHOOSE(division); CHOOSE(x87); CHOOSE(libm); CHOOSE(page_faults);
    CHOOSE(system_calls); CHOOSE(allocation); CHOOSE(spinning); CHOOSE(small_function);
    while (cpu_ms() < 500) for (int i = 0; i < 20; i++) chosen();
    return 0;
}
