/* frames MODE [N]: spends its time below one kind of awkward frame. */
#include "burn.h"
#include <alloca.h>
#include <sched.h>
#include <signal.h>

#ifdef EMULATED
/* The collector takes longer for its first tables. */
KEEP void leaf(void) { BURN(2000); }
#else
KEEP void leaf(void) { BURN(500); }
#endif
KEEP void use(volatile char *bytes) { bytes[0] = 1; }

KEEP void recurse(int depth) {
    if (depth > 1) recurse(depth - 1);
    else leaf();
    RETURN_HERE();
}

KEEP void huge_frame(void) {
    char bytes[3 << 20];
    use(bytes);
    leaf();
    use(bytes);
}

KEEP void with_alloca(int size) {
    char *bytes = alloca(size);
    use(bytes);
    leaf();
    use(bytes);
}

/* Stack arguments, alloca and a large alignment make GCC keep the CFA behind a pointer. */
KEEP __attribute__((force_align_arg_pointer)) void realigned(int size, int b, int c, int d, int e, int f, int g) {
    _Alignas(256) char aligned[256];
    char *bytes = alloca(size);
    aligned[1] = b + c + d + e + f;
    use(aligned), use(bytes);
    leaf();
    bytes[1] = g;
    use(bytes);
}

KEEP void handler(int number) {
    leaf();
    __asm__ volatile("" ::"r"(number));
}

KEEP void interrupted(int on_other_stack) {
    stack_t other = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    struct sigaction action = {.sa_handler = handler, .sa_flags = on_other_stack ? SA_ONSTACK : 0};
    sigaltstack(&other, NULL);
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
    RETURN_HERE();
}

#define REPEAT(call) while (cpu_ms() < 500) for (int i = 0; i < 10000; i++) call
KEEP void through_plt(void) { REPEAT(sched_getcpu()); }
KEEP void through_vdso(void) { REPEAT(clock_ms(CLOCK_MONOTONIC)); }
KEEP void through_kernel(void) { REPEAT(getppid()); }

int main(int argc, char **argv) {
    int n = argc > 2 ? atoi(argv[2]) : 0;
    if (!strcmp(argv[1], "recurse")) recurse(n);
    if (!strcmp(argv[1], "huge_frame")) huge_frame();
    if (!strcmp(argv[1], "with_alloca")) with_alloca(n);
    if (!strcmp(argv[1], "realigned")) realigned(n, 2, 3, 4, 5, 6, 7);
    if (!strcmp(argv[1], "interrupted")) interrupted(n);
    if (!strcmp(argv[1], "through_plt")) through_plt();
    if (!strcmp(argv[1], "through_vdso")) through_vdso();
    if (!strcmp(argv[1], "through_kernel")) through_kernel();
    return 0;
}
