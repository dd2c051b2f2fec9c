/* schedule aMS bMS ...: stays in the phases a to d for these milliseconds of wall time. All run the
   same leaf. It prints each stay's phase and end, in seconds since its start. */
#include "burn.h"

KEEP void leaf(double until) {
    for (double now = clock_ms(CLOCK_MONOTONIC), before; (before = now) < until;) {
        SPIN(100000);
        now = clock_ms(CLOCK_MONOTONIC);
        /* A stay doesn't end in a stall of the machine, where no sample could show its end. */
        if (now > before + 50 && until < now + 100) until = now + 100;
    }
}

#define PHASE(name)                        \
    KEEP void phase_##name(double until) { \
        leaf(until);                       \
        RETURN_HERE();                     \
    }
PHASE(a) PHASE(b) PHASE(c) PHASE(d)

int main(int argc, char **argv) {
    void (*phases[])(double) = {phase_a, phase_b, phase_c, phase_d};
    double start = clock_ms(CLOCK_MONOTONIC);
    for (int i = 1; i < argc; i++) {
        phases[argv[i][0] - 'a'](clock_ms(CLOCK_MONOTONIC) + atof(argv[i] + 1));
        printf("phase_%c %f\n", argv[i][0], (clock_ms(CLOCK_MONOTONIC) - start) / 1e3);
    }
    return 0;
}
